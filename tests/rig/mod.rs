//! Real folders on a real disk, joined by a pipe to each other or to a mock peer.
//! The tests of formats and of hostile input, the fuzz targets and the benchmarks share it.
#![allow(dead_code, clippy::unwrap_used)]

pub mod forgery;
pub mod mock;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use puente::dag::STATE_DIR;
use puente::folder::{Folder, Progress, Rules};
use puente::ledger::Ledger;
use puente::session::stream::Stream;
use puente::session::{self, Options, Party, Report};
use puente::transport::pipe;
use puente::{Error, Result};
use tempfile::TempDir;

/// The part that a replica plays in a session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Caller,
    Server,
}

pub const ROLES: [Role; 2] = [Role::Caller, Role::Server];

/// Each path's mode, and its bytes or its target.
pub type Picture = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// A replica at `folder` in a temporary directory, which also has `outside/secret`.
pub struct Replica {
    pub folder: Folder,
    pub progress: Progress,
    rules: Rules,
    top: TempDir,
}

impl Replica {
    pub fn new(name: &str, files: &[(&str, &str)]) -> Self {
        let top = TempDir::new().unwrap();
        let path = top.path().join("folder");
        fs::create_dir_all(path.join(STATE_DIR)).unwrap();
        Folder::create(&path, name).unwrap();
        let folder = Folder::open(&path, &[]).unwrap();
        let replica = Self { folder, progress: Progress::default(), rules: Rules::default(), top };
        replica.write("../outside/secret", "secret");
        files.iter().for_each(|(path, text)| replica.write(path, text));
        replica.scan();
        replica
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path.join(path)
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), bytes).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn scan(&self) {
        self.folder.work(&self.rules, &self.progress).unwrap().scan(true).unwrap();
    }

    pub fn ledger(&self) -> Ledger {
        self.folder.store.view().unwrap().state.ledger
    }

    /// Reads every node of the ledger, which checks it against its hash.
    pub fn assert_ledger_is_whole(&self) {
        let view = self.folder.store.view().unwrap();
        view.tree().visit(&Default::default(), &|_| true, &mut |_, _| Ok(())).unwrap();
    }

    /// All that is in the folder and beside it, apart from the replica's own state.
    pub fn picture(&self) -> Picture {
        picture(self.top.path(), &self.path(STATE_DIR))
    }

    pub fn picture_of_outside(&self) -> Picture {
        picture(self.top.path(), &self.folder.path)
    }

    pub fn party(&self) -> Party<'_> {
        Party { folder: &self.folder, rules: &self.rules, progress: &self.progress, peer: "peer" }
    }

    pub fn play(&self, role: Role, stream: Stream) -> Result<Report> {
        match role {
            Role::Caller => session::call(&self.party(), Options::default(), || Ok::<_, Error>(stream)),
            Role::Server => session::answer(&self.party(), false, stream),
        }
    }

    /// Plays `role` while `peer` has the other end of the stream.
    pub fn meet(&self, role: Role, peer: impl FnOnce(Stream) + Send) -> Result<Report> {
        let (ours, theirs) = pipe::pair();
        std::thread::scope(|scope| {
            scope.spawn(|| peer(theirs));
            self.play(role, ours)
        })
    }

    pub fn sync(&self, server: &Self) -> Report {
        self.meet(Role::Caller, |stream| drop(server.play(Role::Server, stream).unwrap())).unwrap()
    }
}

fn picture(top: &Path, except: &Path) -> Picture {
    let (mut picture, mut waiting) = (Picture::new(), vec![top.to_owned()]);
    while let Some(path) = waiting.pop() {
        let metadata = path.symlink_metadata().unwrap();
        let bytes = if metadata.is_dir() {
            let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
            waiting.extend(entries.filter(|path| path != except));
            Vec::new()
        } else if metadata.is_symlink() {
            path.read_link().unwrap().into_os_string().into_encoded_bytes()
        } else {
            fs::read(&path).unwrap()
        };
        picture.insert(path.strip_prefix(top).unwrap().to_owned(), (metadata.mode(), bytes));
    }
    picture
}

/// Bytes that do not compress, and are the same on every run.
pub fn noise(len: usize) -> Vec<u8> {
    let block = |n: usize| puente::dag::Domain::Local.hash(&(n as u64).to_le_bytes()).0;
    (0..).flat_map(block).take(len).collect()
}
