//! Running a hook or a merge driver, for a limited time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::Progress;
use super::sys::processes;
use crate::dag::printable;
use crate::error::shown;

const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// How much of the end of its output is repeated.
const QUOTED: u64 = 2048;

/// Fails with the reason, in words that follow the program's role.
pub fn run(
    mut command: Command,
    input: Option<File>,
    limit: Duration,
    progress: &Progress,
) -> Result<(), String> {
    let program = shown(Path::new(command.get_program()));
    let mut attempt = || {
        // Not a pipe, which a server that it starts would keep open, and then be killed by.
        let output = tempfile::tempfile()?;
        command.stdin(input.as_ref().map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from));
        command.stdout(output.try_clone()?).stderr(output.try_clone()?).process_group(0);
        Ok::<_, io::Error>((wait(command.spawn()?, limit, progress)?, last_words(output)?))
    };
    let (status, words) = attempt().map_err(|error| format!("could not run {program}: {error}"))?;
    let fault = match status {
        Some(status) if status.success() => {
            tracing::info!("ran {program}{words}");
            return Ok(());
        }
        Some(status) => format!("failed: {program} ended with {status}"),
        None => format!("timed out: {program} was killed after {limit:?}"),
    };
    Err(fault + &words)
}

/// `None` if it had to be killed.
fn wait(mut child: Child, limit: Duration, progress: &Progress) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    while began.elapsed() < limit && progress.check().is_ok() {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep((began.elapsed() / 4).clamp(Duration::from_micros(200), LONGEST_PAUSE));
    }
    processes::end(Pid::from_child(&child));
    child.wait().map(|_| None)
}

fn last_words(mut output: File) -> io::Result<String> {
    let (start, mut bytes) = (output.metadata()?.len().saturating_sub(QUOTED), Vec::new());
    output.seek(SeekFrom::Start(start))?;
    output.take(QUOTED).read_to_end(&mut bytes)?;
    let lines = Vec::from_iter(bytes.trim_ascii().split(|&byte| byte == b'\n').map(printable));
    Ok(if lines.concat().is_empty() { String::new() } else { format!("; it said: {}", lines.join(" / ")) })
}
