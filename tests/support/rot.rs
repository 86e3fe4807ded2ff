//! Bit rot. No program can change a file and keep its ctime, so the record is made to match instead.

use puente::dag::RelPath;
use puente::folder::checkout::{self, Updates};
use puente::store::Durability;

impl super::Folder {
    /// Scans, and then flips one bit of `path` without a change of its fingerprint.
    pub fn rot(&self, path: &str) {
        self.run(&["status"]).ok();
        let mut bytes = std::fs::read(self.root.join(path)).unwrap();
        bytes[0] ^= 1;
        self.write(path, bytes);
        let folder = puente::folder::Folder::open(&self.root, &[]).unwrap();
        let path = RelPath::parse(path.as_bytes()).unwrap();
        let (dir, name) = path.split().unwrap();
        let print = folder.root.descend(&dir).unwrap().stat(name.as_bytes()).unwrap().print;
        let recorded = folder.store.write(Durability::Now, |txn, _| {
            let (mut record, mut updates) = (checkout::record(txn, &path)?, Updates::default());
            let shown = record.main.as_mut().unwrap();
            (shown.print, shown.trusted) = (print, true);
            updates.set_one(&dir, name, record);
            updates.finish(txn)
        });
        recorded.unwrap();
    }
}
