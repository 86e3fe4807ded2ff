//! `puente id`

use serde_json::json;

use super::{Context, Exit, Outcome};

/// Print this replica's public id
///
/// The id is all that a peer needs to trust this replica, with `puente peer add`. It is no secret.
#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let replica = context.replica()?;
        if self.json {
            context.console.json(&json!({ "name": replica.name(), "id": replica.id() }));
        } else {
            context.console.out(replica.id());
        }
        Ok(Exit::Done)
    }
}
