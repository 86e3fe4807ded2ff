//! A driver that is another program.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::Unmerged;
use super::rules::{driver_by_extension, extension};
use crate::dag::RelPath;
use crate::folder::{Work, program};
use crate::merge::{MAX_SIZE, Refusal, has_markers};

/// The files that it is given. `{base}` in an argument stands for the first, and so on.
const FILES: [&str; 4] = ["base", "ours", "theirs", "result"];

#[derive(Clone, Debug, PartialEq)]
pub struct External {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub timeout: Duration,
    /// Why it must not be run, if someone else could have chosen what it does.
    pub barred: Option<&'static str>,
}

impl External {
    /// Which side is `ours` goes by their bytes, so that every replica runs the same command.
    pub(super) fn merge(
        &self,
        work: &Work<'_>,
        path: &RelPath,
        base: &[u8],
        mut sides: [&[u8]; 2],
    ) -> Result<Vec<u8>, Unmerged> {
        if let Some(reason) = self.barred {
            return Err(Unmerged::Driver(reason.into()));
        }
        sides.sort_unstable();
        let private = fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix("puente-merge-").permissions(private).tempdir()?;
        let files = FILES.map(|name| dir.path().join(format!("{name}{}", extension(path))));
        files.iter().zip([base, sides[0], sides[1]]).try_for_each(|(file, bytes)| fs::write(file, bytes))?;
        let mut command =
            self.command(&work.folder.path, &files.each_ref().map(|file| file.to_string_lossy()));
        command.env("PUENTE_PATH", OsString::from_vec(path.to_bytes()));
        program::run(command, None, self.timeout, work.progress).map_err(Unmerged::Driver)?;
        let in_place = !self.mentions("result");
        let merged = read_result(&files[if in_place { 1 } else { 3 }])
            .map_err(|error| Unmerged::Driver(format!("left no result: {error}")))?;
        // It may have printed its result, and taking one side for the merge would lose the other.
        if in_place && merged == sides[0] {
            return Err(Unmerged::Driver(
                "left {ours} as it was; it must write there, or to {result}".into(),
            ));
        }
        check_result(path, sides, &merged).map(|()| merged)
    }

    fn mentions(&self, file: &str) -> bool {
        self.arguments.iter().any(|argument| argument.contains(&format!("{{{file}}}")))
    }

    fn command(&self, folder: &Path, files: &[impl AsRef<str>; 4]) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(folder).args(self.arguments.iter().map(|argument| {
            let named = FILES.iter().zip(files);
            named.fold(argument.clone(), |text, (name, file)| {
                text.replace(&format!("{{{name}}}"), file.as_ref())
            })
        }));
        if !FILES.iter().any(|file| self.mentions(file)) {
            command.args(files[..3].iter().map(AsRef::as_ref));
        }
        command
    }
}

/// An exit code of 0 is not proof enough: a pipeline or a script hides the failure of its earlier steps.
fn check_result(path: &RelPath, sides: [&[u8]; 2], merged: &[u8]) -> Result<(), Unmerged> {
    if merged.len() as u64 > MAX_SIZE {
        Err(Refusal::OVERSIZED.into())
    } else if merged.is_empty() && !sides.contains(&merged) {
        Err(Unmerged::Driver("left an empty result".into()))
    } else if has_markers(sides, merged) {
        Err(Unmerged::Driver("left conflict markers in its result".into()))
    } else {
        Ok(driver_by_extension(path).check_syntax(sides, merged)?)
    }
}

/// Stops one byte past the limit.
pub fn read_result(file: &Path) -> io::Result<Vec<u8>> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_SIZE + 1).read_to_end(&mut bytes).map(|_| bytes)
}
