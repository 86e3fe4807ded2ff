//! `puente serve`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Context, Exit, Failure, Outcome};
use crate::daemon::Daemon;
use crate::error::{Doing, shown};
use crate::replica::Replica;
use crate::transport::Address;

/// Let trusted peers sync with this machine
///
/// Runs in the foreground and logs to stderr, until SIGTERM or Ctrl-C. Several folders share one port,
/// for both UDP and TCP. Every other command still works on a folder while it is served.
#[derive(clap::Args)]
pub struct Args {
    /// The replicas to serve [default: the one that the working directory is in]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Where to listen; port 0 picks a free one [default: every address, port 7420]
    #[arg(long, value_name = "HOST:PORT", value_parser = socket_address)]
    listen: Option<SocketAddr>,
    /// Scan a folder for each session instead of watching it, as this release always does
    #[arg(long)]
    no_watch: bool,
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.parse::<Address>().map_err(|invalid| invalid.to_string())?;
    let resolved = address.resolve().map_err(|error| error.to_string())?;
    resolved.first().copied().ok_or_else(|| "the host has no address".into())
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let replicas = replicas(context, &self.dirs)?;
        let daemon = Daemon::start(replicas.clone(), self.listen, super::run_for_client, context.waiting())?;
        let mut signals = Signals::new([SIGTERM, SIGINT]).doing(|| "listen for signals")?;
        let stoppable = daemon.clone();
        thread::spawn(move || signals.forever().for_each(|_| stoppable.stop()));

        for replica in &replicas {
            tracing::info!("serving {} as {}, id {}", shown(replica.path()), replica.name(), replica.id());
        }
        tracing::info!("listening on {}", daemon.address());
        daemon.run();
        tracing::info!("stopped");
        Ok(Exit::Done)
    }
}

/// The replicas at `dirs`, or else the one that the working directory is in.
pub fn replicas(context: &Context<'_>, dirs: &[PathBuf]) -> Result<Vec<Replica>, Failure> {
    if dirs.is_empty() {
        return Ok(vec![context.replica()?]);
    }
    let mut replicas: Vec<Replica> = Vec::new();
    for dir in dirs {
        let replica = Replica::at(&context.path(dir))?;
        match replicas.iter().find(|other| other.id() == replica.id()) {
            None => replicas.push(replica),
            Some(other) if other.path() == replica.path() => {}
            Some(other) => {
                let (one, other) = (shown(other.path()), shown(replica.path()));
                return Err(Failure::new(format!(
                    "{one} and {other} have the same id, so no peer could choose"
                ))
                .hint("one is a copy of the other; run `puente id --new` in the copy"));
            }
        }
    }
    Ok(replicas)
}
