//! `puente man` and `puente completions`

use std::fs;
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::{Cli, Context, Exit, Outcome};
use crate::error::{Doing, shown};

/// Print the manual page, or write one for each command
///
/// To read it: puente man | man -l -
#[derive(clap::Args)]
pub struct Args {
    /// Where to write the pages, such as /usr/local/share/man/man1
    dir: Option<PathBuf>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let command = Cli::command().disable_help_subcommand(true);
        if let Some(dir) = self.dir.map(|dir| context.path(dir)) {
            let written = fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(command, &dir));
            written.doing(|| format!("write the manual pages to {}", shown(&dir)))?;
        } else {
            let mut page = Vec::new();
            Man::new(command).render(&mut page).doing(|| "make the manual page")?;
            context.console.out(String::from_utf8_lossy(page.trim_ascii_end()));
        }
        Ok(Exit::Done)
    }
}

/// Print the script with which a shell completes puente's commands
///
/// For bash: puente completions bash > /etc/bash_completion.d/puente
#[derive(clap::Args)]
pub struct Completions {
    /// The shell that is to read it
    shell: Shell,
}

impl Completions {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "puente", &mut script);
        context.console.out(String::from_utf8_lossy(script.trim_ascii_end()));
        Ok(Exit::Done)
    }
}
