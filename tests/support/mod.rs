//! Runs the real binary on throwaway replicas. Nothing here sleeps: each step waits for its own sign.

#![allow(dead_code, reason = "each test binary uses its own part")]
#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod carried;
mod rot;
mod run;
mod server;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

#[allow(unused_imports, reason = "each test binary uses its own part")]
pub use carried::{noise, size_of_file};
pub use run::{Run, Running};
pub use server::Server;
use tempfile::TempDir;

/// One user on one machine: a temporary directory with its own `PUENTE_HOME`.
#[derive(Clone)]
pub struct World(Arc<TempDir>);

impl World {
    pub fn new() -> Self {
        Self(Arc::new(tempfile::tempdir().unwrap()))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// The binary, started in this world's directory.
    pub fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_puente"));
        command.args(args).current_dir(self.0.path()).env("PUENTE_HOME", self.path("home")).env("TZ", "UTC");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, args: &[&str]) -> Run {
        Running::start(self.command(args)).wait()
    }

    /// A plain directory.
    pub fn folder(&self, name: &str) -> Folder {
        fs::create_dir_all(self.path(name)).unwrap();
        Folder { world: self.clone(), name: name.to_owned(), root: self.path(name) }
    }

    /// A new replica, called as its directory is.
    pub fn replica(&self, name: &str) -> Folder {
        self.run(&["init", name, "--name", name]).ok();
        self.folder(name)
    }

    /// The replicas `a` and `b`, which know each other's directories and both hold `files`.
    pub fn synced(&self, files: &[(&str, &str)]) -> [Folder; 2] {
        let [a, b] = ["a", "b"].map(|name| self.replica(name));
        files.iter().for_each(|(path, text)| a.write(path, text));
        a.run(&["sync", "--peer", "../b", "--init"]).ok();
        [a, b]
    }

    /// Serves `folders` on a free loopback port.
    pub fn serve(&self, folders: &[&Folder]) -> Server {
        let mut command = self.command(&["serve", "--listen", "127.0.0.1:0", "--no-watch"]);
        command.args(folders.iter().map(|folder| &folder.root));
        Server::start(command)
    }

    /// Serves `folder` on a free loopback port, watching it unless `more` says otherwise.
    pub fn watch(&self, folder: &Folder, more: &[&str]) -> Server {
        Server::start(self.command(&[&["serve", &folder.name, "--listen", "127.0.0.1:0"], more].concat()))
    }
}

pub struct Folder {
    world: World,
    pub name: String,
    pub root: PathBuf,
}

impl Folder {
    /// The binary, with `-C` and this folder.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.world.command(&[OsStr::new("-C"), self.root.as_os_str()]);
        command.args(args);
        command
    }

    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(self.command(args))
    }

    pub fn run(&self, args: &[&str]) -> Run {
        self.start(args).wait()
    }

    /// Syncs with every peer, and expects this exit code.
    #[track_caller]
    pub fn sync(&self, code: i32) {
        self.run(&["sync"]).exits(code);
    }

    /// The regular files, as `path=text` in order of path.
    pub fn listing(&self) -> Vec<String> {
        let line = |(path, bytes): (PathBuf, Vec<u8>)| format!("{}={}", path.display(), bytes.escape_ascii());
        self.files().into_iter().map(line).collect()
    }

    pub fn id(&self) -> String {
        self.run(&["id"]).ok().stdout.trim().to_owned()
    }

    /// Runs `peer add` for `other`, followed by `more`: addresses and flags.
    pub fn trust(&self, other: &Self, more: &[&str]) {
        self.run(&[&["peer", "add", &other.name, &other.id()], more].concat()).ok();
    }

    /// Makes the two trust each other, and tells this one where `server` serves `other`.
    pub fn pair(&self, other: &Self, server: &Server) {
        self.trust(other, &[&server.address]);
        other.trust(self, &[]);
    }

    /// Makes the directories on the way, too.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn remove(&self, path: impl AsRef<Path>) {
        let path = self.root.join(path);
        let is_dir = path.symlink_metadata().unwrap().is_dir();
        if is_dir { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    /// Every regular file outside `.puente`, with its bytes.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut dirs) = (BTreeMap::new(), vec![self.root.clone()]);
        while let Some(dir) = dirs.pop() {
            for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
                let (path, kind) = (entry.path(), entry.file_type().unwrap());
                if kind.is_dir() && entry.file_name() != ".puente" {
                    dirs.push(path);
                } else if kind.is_file() {
                    files.insert(path.strip_prefix(&self.root).unwrap().to_owned(), fs::read(&path).unwrap());
                }
            }
        }
        files
    }
}
