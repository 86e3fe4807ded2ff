//! Everything that a folder shows, and small ways to change it.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use crate::support::Folder;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// Long or binary content is given by its hash, to keep failures readable.
    File {
        content: String,
        mode: u32,
    },
    Directory {
        mode: u32,
    },
    Link(PathBuf),
}

pub type Tree = BTreeMap<PathBuf, Node>;

/// Bytes that neither compress nor repeat, so that traffic shows whether they were sent.
pub fn noise(seed: &str, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

pub trait Inspect {
    fn at(&self, path: impl AsRef<Path>) -> PathBuf;

    fn tree(&self) -> Tree {
        let mut tree = Tree::new();
        walk(&self.at(""), Path::new(""), &mut tree);
        tree
    }

    fn paths(&self) -> Vec<String> {
        self.tree().keys().map(|path| path.display().to_string()).collect()
    }

    /// The contents of the file at `path` and of its conflict copies, sorted. Markers do not count.
    fn versions(&self, path: &str) -> Vec<String> {
        let copy = format!("{path}.conflict-");
        let shown = self.tree().into_iter().filter_map(|(at, node)| match node {
            _ if at.extension().is_some_and(|end| end == "deleted") => None,
            Node::File { content, .. }
                if at == Path::new(path) || at.to_string_lossy().starts_with(&copy) =>
            {
                Some(content)
            }
            _ => None,
        });
        let mut versions: Vec<_> = shown.collect();
        versions.sort();
        versions
    }

    fn stat(&self, path: impl AsRef<Path>) -> fs::Metadata {
        self.at(path).symlink_metadata().unwrap()
    }

    fn mode(&self, path: &str) -> u32 {
        self.stat(path).mode() & 0o7777
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.at(path), Permissions::from_mode(mode)).unwrap();
    }

    fn touch(&self, path: &str, mtime: SystemTime) {
        File::open(self.at(path)).unwrap().set_modified(mtime).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.at(from), self.at(to)).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(target, self.at(path)).unwrap();
    }

    /// Copies `path` as a backup program would, with modes and mtimes.
    fn copy_to(&self, path: &str, target: &Path) {
        assert!(Command::new("cp").arg("-aT").arg(self.at(path)).arg(target).status().unwrap().success());
    }

    /// Lets the owner remove the folder again.
    fn unlock(&self) {
        assert!(Command::new("chmod").args(["-R", "u+rwX"]).arg(self.at("")).status().unwrap().success());
    }
}

impl Inspect for Folder {
    fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }
}

/// Goes through directory handles, since a path can be longer than the kernel takes.
fn walk(dir: &Path, within: &Path, tree: &mut Tree) {
    let handle = File::open(dir).unwrap();
    for entry in fs::read_dir(format!("/proc/self/fd/{}", handle.as_raw_fd())).unwrap().map(Result::unwrap) {
        if entry.file_name() == ".puente" || entry.file_name() == "lost+found" {
            continue;
        }
        let (path, stat) = (within.join(entry.file_name()), entry.metadata().unwrap());
        let mode = stat.mode() & 0o7777;
        if stat.is_dir() {
            walk(&entry.path(), &path, tree);
            tree.insert(path, Node::Directory { mode });
        } else if stat.is_symlink() {
            tree.insert(path, Node::Link(entry.path().read_link().unwrap()));
        } else if stat.is_file() {
            let bytes = fs::read(entry.path()).unwrap();
            let text = str::from_utf8(&bytes).ok().filter(|text| text.len() < 100);
            let content = text.map_or_else(|| blake3::hash(&bytes).to_string(), str::to_owned);
            tree.insert(path, Node::File { content, mode });
        }
    }
}
