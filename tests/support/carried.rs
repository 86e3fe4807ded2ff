//! Replicas that know each other only by their ids.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Folder, Run, World};

/// Bytes that do not compress, and differ for each `seed`.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

pub fn size_of_file(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

impl World {
    /// New replicas that all trust each other, and have no addresses.
    pub fn acquainted<const N: usize>(&self, names: [&str; N]) -> [Folder; N] {
        let folders = names.map(|name| self.replica(name));
        for host in &folders {
            folders.iter().filter(|guest| guest.name != host.name).for_each(|guest| host.trust(guest, &[]));
        }
        folders
    }
}

impl Folder {
    /// Writes a bundle for `reader`, under a name that no other has.
    #[track_caller]
    pub fn bundle_for(&self, reader: &Self, flags: &[&str]) -> PathBuf {
        let path = (0..).map(|number| self.world.path(format!("{number}.bundle"))).find(|it| !it.exists());
        let path = path.unwrap();
        self.run(&[&["bundle", "create", path.to_str().unwrap(), "--for", &reader.name], flags].concat())
            .ok();
        path
    }

    pub fn take(&self, bundle: &Path) -> Run {
        self.run(&["bundle", "apply", bundle.to_str().unwrap()])
    }

    /// Carries a bundle to `reader`, which must then exit with `code`. Returns its size.
    #[track_caller]
    pub fn send(&self, reader: &Self, code: i32) -> u64 {
        let bundle = self.bundle_for(reader, &[]);
        reader.take(&bundle).exits(code);
        size_of_file(&bundle)
    }

    /// One of the counts that `status` gives.
    pub fn count(&self, key: &str) -> u64 {
        self.run(&["status", "--json"]).json()[key].as_u64().unwrap()
    }
}
