//! A command's standard streams and environment. In a server they are those of the client that gave the command.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::Serialize;

use crate::transport::launch::Launcher;

pub struct Console {
    stdin: File,
    pub variables: Vec<(OsString, OsString)>,
    pub launcher: Launcher,
    /// Held while a program may be asking for a password. No other may, and no progress bar is drawn.
    pub keyboard: Mutex<()>,
    stdout: Arc<File>,
    stderr: Arc<File>,
    /// After its first error, nothing more is written.
    buffer: Mutex<io::Result<BufWriter<Arc<File>>>>,
    has_document: AtomicBool,
}

impl Console {
    pub fn new([stdin, stdout, stderr]: [OwnedFd; 3], variables: Vec<(OsString, OsString)>) -> Self {
        let stdout = Arc::new(File::from(stdout));
        Self {
            stdin: stdin.into(),
            variables,
            launcher: Launcher::Here,
            keyboard: Mutex::new(()),
            buffer: Mutex::new(Ok(BufWriter::new(stdout.clone()))),
            stdout,
            stderr: Arc::new(stderr.into()),
            has_document: AtomicBool::new(false),
        }
    }

    /// Prints one line of results.
    pub fn out(&self, line: impl Display) {
        self.write(|buffer| writeln!(buffer, "{line}"));
    }

    /// Prints the command's one document, unless it has been printed.
    pub fn json(&self, document: &impl Serialize) {
        if self.has_document.swap(true, Ordering::Relaxed) {
            return;
        }
        self.write(|buffer| {
            serde_json::to_writer_pretty(&mut *buffer, document)?;
            writeln!(buffer)
        });
    }

    /// Prints one line about a problem, after the results so far.
    pub fn err(&self, line: impl Display) {
        self.flush();
        // There is nowhere left to report a failure to.
        (&*self.stderr).write_all(format!("{line}\n").as_bytes()).ok();
    }

    pub fn flush(&self) {
        self.write(BufWriter::flush);
    }

    fn write(&self, write: impl FnOnce(&mut BufWriter<Arc<File>>) -> io::Result<()>) {
        let mut buffer = self.buffer.lock();
        if let Ok(Err(error)) = buffer.as_mut().map(write) {
            *buffer = Err(error);
        }
    }

    /// Why results were lost, if they were. A reader that has seen enough, like `head`, loses none.
    pub fn loss(&self) -> Option<String> {
        self.flush();
        let buffer = self.buffer.lock();
        buffer
            .as_ref()
            .err()
            .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
            .map(ToString::to_string)
    }

    /// Whether someone is reading the results as they come.
    pub fn is_watched(&self) -> bool {
        self.stdout.is_terminal()
    }

    /// Stderr, if it is a terminal.
    pub fn terminal(&self) -> Option<Arc<File>> {
        self.stderr.is_terminal().then(|| self.stderr())
    }

    pub fn stderr(&self) -> Arc<File> {
        self.stderr.clone()
    }

    pub fn stdin(&self) -> &File {
        &self.stdin
    }

    /// For results that are not text. It is not buffered.
    pub fn stdout(&self) -> &File {
        &self.stdout
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [self.stdin.as_fd(), self.stdout.as_fd(), self.stderr.as_fd()]
    }
}
