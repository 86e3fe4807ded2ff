//! The ssh process: starting it, hearing why it ended, and ending it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::{POLL, pipes};
use crate::dag::printable;
use crate::folder::Progress;
use crate::session::stream::Stream;
use crate::transport::launch::{Ending, Launcher, Leash};

/// How long ssh has to exit once its output has ended.
const PATIENCE: Duration = Duration::from_secs(2);
const SHORT_RUN: Duration = Duration::from_secs(5);
const MAX_CAPTURED: u64 = 64 << 10;
/// How much of the end of its stderr is repeated.
const MAX_QUOTED: usize = 1024;

/// Where ssh runs.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub launcher: &'a Launcher,
    pub cwd: &'a Path,
    /// Its stderr, if someone is watching: it may ask for a touch of a key, or for a visit to a web page.
    pub terminal: Option<BorrowedFd<'a>>,
}

pub struct Process {
    leash: Leash,
    stderr: Capture,
}

impl Process {
    /// The process ends when the stream is cut, or when both are dropped.
    pub fn start(words: &[String], setting: Setting<'_>) -> io::Result<(Arc<Self>, Stream)> {
        let ((stdin, output), (input, stdout), stderr) = (io::pipe()?, io::pipe()?, Capture::new()?);
        let shown = setting.terminal.map_or_else(|| stderr.writer(), |it| it.try_clone_to_owned())?;
        let leash = setting.launcher.launch(words, setting.cwd, [stdin.into(), stdout.into(), shown])?;
        let (process, stream) =
            (Arc::new(Self { leash, stderr }), pipes::to_ssh([input.into(), output.into()])?);
        let (doomed, cut) = (process.clone(), stream.cut);
        let cut = Arc::new(move || {
            cut();
            doomed.leash.kill();
        });
        Ok((process.clone(), Stream { source: Box::new(Output(stream.source, process)), cut, ..stream }))
    }

    /// For when its output has ended.
    pub fn ending(&self) -> Option<Ending> {
        self.leash.wait(PATIENCE)
    }

    /// The end of its stderr, on one line and after a colon, if there is any.
    pub fn said(&self) -> String {
        let all = self.stderr.contents();
        let lines = all[all.len().saturating_sub(MAX_QUOTED)..].split(|&byte| byte == b'\n');
        let lines = lines.map(<[u8]>::trim_ascii).filter(|line| !line.iter().all(|&byte| byte == b'@'));
        let said = lines.map(printable).collect::<Vec<_>>().join(" ");
        if said.is_empty() { said } else { format!(": {said}") }
    }
}

/// Its stdout, whose end is a clean one only if ssh did not fail.
struct Output(Box<dyn Read + Send>, Arc<Process>);

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() && self.1.ending().is_some_and(|it| it != Ending::Exited(0)) => {
                Err(io::Error::new(ErrorKind::ConnectionReset, format!("ssh ended early{}", self.1.said())))
            }
            read => Ok(read),
        }
    }
}

/// What a short run prints, if it succeeds.
pub fn output_of(words: &[String], setting: Setting<'_>, progress: &Progress) -> io::Result<Option<String>> {
    let nothing = || File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from);
    let stdout = Capture::new()?;
    let leash = setting.launcher.launch(words, setting.cwd, [nothing()?, stdout.writer()?, nothing()?])?;
    let (start, mut ending) = (Instant::now(), None);
    while ending.is_none() && start.elapsed() < SHORT_RUN && progress.check().is_ok() {
        ending = leash.wait(POLL);
    }
    let succeeded = ending == Some(Ending::Exited(0));
    Ok(succeeded.then(|| String::from_utf8_lossy(&stdout.contents()).into_owned()))
}

/// A file in memory that cannot grow. A pipe would need a reader, and might never end, because a shared
/// ssh connection outlives the process that opened it.
struct Capture(File);

impl Capture {
    fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("ssh", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(MAX_CAPTURED)?;
        fcntl_add_seals(&file, SealFlags::GROW)?;
        Ok(Self(file))
    }

    fn writer(&self) -> io::Result<OwnedFd> {
        self.0.try_clone().map(OwnedFd::from)
    }

    fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0; (&self.0).stream_position().unwrap_or(0).min(MAX_CAPTURED) as usize];
        self.0.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap_or_default()
    }
}
