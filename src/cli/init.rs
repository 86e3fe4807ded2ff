//! `puente init`

use std::path::PathBuf;

use super::{Context, Exit, Outcome, text};
use crate::Error;
use crate::error::shown;
use crate::replica::{Initialised, Replica, default_name};

/// Make a directory a replica
///
/// The directory is created if need be. Files in it stay as they are, and are first read by `sync`.
/// A replica that has lost .puente/store.redb gets a new one, and keeps its id and peers.
#[derive(clap::Args)]
pub struct Args {
    /// The folder to keep in step [default: the working directory]
    dir: Option<PathBuf>,
    /// What peers and conflict copies call this replica [default: the host name]
    #[arg(long, value_parser = text::name)]
    name: Option<String>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let path = context.path(self.dir.unwrap_or_default());
        let name = self.name.unwrap_or_else(|| default_name(&path, None));
        let (replica, done) = Replica::init(&path, &name)?;
        let (path, name) = (shown(replica.path()), replica.name());
        context.console.out(match done {
            Initialised::New => format!("{path} is now the replica {name}."),
            Initialised::NewStore => {
                format!("{path} has a new store. It is still {name}, with its id and peers.")
            }
            Initialised::Already => return Err(Error::AlreadyAReplica(replica.path().to_owned()).into()),
        });
        if done == Initialised::New && context.console.is_watched() {
            context.console.out("To sync it with another directory: puente sync --peer DIR --init");
            context.console.out("To pair it with another machine:   puente serve, and then puente invite");
        }
        Ok(Exit::Done)
    }
}
