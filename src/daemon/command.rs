//! Commands that the daemon gives itself.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;

use super::{Daemon, Invocation};
use crate::folder::{Progress, sys};
use crate::replica::Replica;
use crate::transport::launch::Launcher;

/// The exit code of a command that could not be run.
const ERROR: u8 = 2;

pub(super) struct Said {
    pub code: u8,
    pub stdout: String,
    pub stderr: String,
}

impl Daemon {
    /// Runs `puente ARGS` in the folder of `replica`.
    pub(super) fn command(self: &Arc<Self>, replica: &Replica, args: &[&str], progress: &Progress) -> Said {
        let run = || -> io::Result<Said> {
            let (stdout, stderr) = (sys::memory_file()?, sys::memory_file()?);
            let invocation = Invocation {
                cwd: replica.path().to_owned(),
                args: ["puente"].iter().chain(args).map(Into::into).collect(),
                variables: std::env::vars_os().collect(),
                launcher: Launcher::Unattended,
                streams: [sys::memory_file()?, stdout.try_clone()?, stderr.try_clone()?].map(Into::into),
            };
            let code = (self.handler)(invocation, self, progress);
            Ok(Said { code, stdout: text(stdout)?, stderr: text(stderr)? })
        };
        let said = run().unwrap_or_else(|error| Said {
            code: ERROR,
            stdout: String::new(),
            stderr: error.to_string(),
        });
        self.stir(replica);
        said
    }
}

fn text(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
