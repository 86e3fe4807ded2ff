//! `puente ssh-server`

use std::io::IsTerminal;
use std::path::PathBuf;

use super::{Context, Exit, Failure, Outcome};
use crate::daemon::Login;
use crate::replica::identity::PublicId;

const AFTER_HELP: &str = r#"To confine a key to one folder, start its line in ~/.ssh/authorized_keys with:
  restrict,command="/usr/local/bin/puente ssh-server /srv/data --read-only""#;

/// Be the far end of a sync over ssh
///
/// `puente sync --peer HOST:DIR` runs this on HOST by itself. You need to name it only as the forced
/// command of an ssh key, which can then do nothing but sync DIR.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Refuse every other folder
    dir: Option<PathBuf>,
    /// Let the caller have our changes, but take none from it
    #[arg(long)]
    read_only: bool,
    /// Refuse every replica but the one with this id, so that revoking or disabling it shuts the key out
    #[arg(long, value_name = "ID")]
    caller: Option<PublicId>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        if context.console.stdin().is_terminal() {
            return Err(Failure::new("this command speaks only to another puente")
                .hint("run `puente sync --peer HOST:DIR` on the other machine")
                .into());
        }
        let login = Login {
            cwd: context.path("."),
            confined_to: self.dir,
            read_only: self.read_only,
            only_caller: self.caller,
        };
        let [stdin, stdout, _] = context.console.descriptors();
        // The caller has been told, or has gone. Our stderr is its user's, who would read it twice.
        if let Err(error) = login.attend([stdin, stdout], context.progress) {
            tracing::info!("{error}");
        }
        Ok(Exit::Done)
    }
}
