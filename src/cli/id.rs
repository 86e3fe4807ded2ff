//! `puente id`

use serde_json::json;

use super::{Context, Exit, Failure, Outcome, Stop, text};
use crate::replica::Replica;

/// Print this replica's public id, or give it a new one
///
/// The id is all that a peer needs to trust this replica, with `puente peer add`. It is no secret.
#[derive(clap::Args)]
pub struct Args {
    /// Take a new id, as a clone or a replica whose key is revoked must; it keeps its files, history and peers
    #[arg(long)]
    new: bool,
    /// What to call it from now on [default: its name so far]
    #[arg(long, requires = "new", value_parser = text::name)]
    name: Option<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let replica = context.replica()?;
        let replica = if self.new { self.renew(context, &replica)? } else { replica };
        let (name, id) = (replica.name(), replica.id());
        if self.json {
            context.console.json(&json!({ "name": name, "id": id }));
        } else {
            context.console.out(id);
        }
        if self.new {
            context.console.err(format!(
                "notice: {name} has a new id. Directories on this machine sync with it as before. On each \
                 network peer, run `puente peer set-id NAME {id}`; or if the old id is still in use, \
                 `puente peer add NAME {id}` with a NAME that is free there"
            ));
        }
        Ok(Exit::Done)
    }

    fn renew(&self, context: &Context<'_>, replica: &Replica) -> Result<Replica, Stop> {
        if context.daemon.is_some() {
            return Err(Failure::new(
                "a running `puente serve` uses this replica's key; nothing was changed",
            )
            .hint("stop the server, run this again, and start it again")
            .into());
        }
        let held = context.hold(replica)?;
        let name = self.name.as_deref().unwrap_or(replica.name());
        Ok(context.work(&held, |work| Ok(held.renew(work, name)?))?)
    }
}
