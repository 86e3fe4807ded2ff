//! Checking the store against its hashes, and the files against the checkout.
//!
//! A file is rotten if its bytes differ and its fingerprint does not. No scan reads such a file, and
//! every receiver checks what it is sent, so the rot stays where it is.

use std::collections::HashSet;
use std::io;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::checkout::{self, Records, Updates};
use super::record::{CopyName, Record, Shown};
use super::select::pins;
use super::spot::Spot;
use super::sys::{self, Dir};
use super::{Cause, Phase, Problem, Work};
use crate::dag::{Hash, Recipe, RelPath, digest};
use crate::ledger::{Content, Position, Storage, Value, audit};
use crate::store::{self, Durability, Rows, Store, Table, View, decode};
use crate::{Error, Result};

/// Files are read in runs of about this many pages of records, which bounds memory.
const PAGES_AT_ONCE: usize = 256;

pub struct Rotten {
    pub path: RelPath,
    pub copy: Option<CopyName>,
    /// What it holds instead.
    found: Value,
}

#[derive(Default)]
pub struct Verified {
    pub files: u64,
    pub bytes: u64,
    /// Recorded files that were not checked, because they are gone or their directory cannot be opened.
    pub missing: u64,
    /// The same, because they have changed since the last scan.
    pub changed: u64,
    pub rotten: Vec<Rotten>,
    pub problems: Vec<Problem>,
}

impl Rotten {
    pub fn spot(&self) -> Spot {
        let (dir, name) = self.path.split().expect("the root is no file");
        Spot::of(&dir, &name, self.copy.as_ref())
    }

    /// Whether its place still shows the bad bytes, once it is condemned.
    pub fn remains(&self, view: &View) -> Result<bool> {
        let record = checkout::record(view, &self.path)?;
        Ok(record.place(self.copy.as_ref()).is_some_and(|shown| *shown.value() == self.found))
    }
}

fn rotten_key(path: &RelPath, found: &Value) -> Vec<u8> {
    [path.sort_key(), &found.id().0.to_be_bytes()].concat()
}

/// Reads every row, and fails with `Damaged` unless all is as it was written.
pub fn check_store(store: &Store) -> Result<()> {
    store.check_pages()?;
    let view = &store.view()?;
    let ledger = &view.state.ledger;
    let mut commits = HashSet::new();
    for writer in ledger.vector.writers() {
        commits
            .extend(ledger.lineage(view).beyond(writer, std::iter::empty())?.iter().map(|commit| commit.dot));
    }
    let nodes = audit(view.tree(), &|dot| commits.contains(&dot))?;
    let count = |table| {
        let mut rows = 0;
        view.each(table, &[], |_, _| {
            rows += 1;
            Ok(())
        })
        .map(|()| rows)
    };
    if count(Table::Nodes)? != nodes || count(Table::Commits)? != commits.len() {
        return Err(Error::damaged("it holds nodes or commits that the ledger does not"));
    }
    store::touched(view)?;
    checkout::beneath(view, &RelPath::ROOT, |_, _| Ok(()))?;
    checkout::large_files(view, &[])?;
    view.each(Table::Recipes, &[], |hash, recipe| {
        let matches = decode::<Recipe>(recipe)?.id().0 == hash;
        if matches { Ok(()) } else { Err(Error::damaged("a recipe does not match its hash")) }
    })?;
    [Table::Top, Table::Listings, Table::Notices, Table::Rotten, Table::Ignores, Table::Pins]
        .into_iter()
        .try_for_each(|table| count(table).map(drop))
}

impl Work<'_> {
    /// Reads every file that is as recorded and not ignored. The others are edits, for a scan to find.
    pub fn check_files(&self) -> Result<Verified> {
        let (view, verified) = (self.folder.store.view()?, Mutex::new(Verified::default()));
        self.progress.begin(Phase::Verifying);
        checkout::beneath(&view, &RelPath::ROOT, |_, records| {
            let contents = records.iter().flat_map(|(_, record)| record.contents());
            contents.for_each(|content| self.progress.expect(content.size));
            Ok(())
        })?;
        let selection = self.selection()?;
        let check = |pages: Vec<(RelPath, Records)>| {
            pages.into_par_iter().try_for_each(|(dir, mut records)| {
                let Some(ignores) = selection.ignores_in(&dir) else { return Ok(()) };
                records.retain(|(name, _)| !ignores.hide(&dir, name, false));
                let opened = self.folder.root.descend(&dir).ok();
                (records.par_iter()).try_for_each(|(name, record)| {
                    self.check_record(&view, opened.as_ref(), &dir.join(name), record, &verified)
                })
            })
        };
        let mut pages = Vec::new();
        checkout::beneath(&view, &RelPath::ROOT, |dir, records| {
            pages.push((dir, records));
            if pages.len() < PAGES_AT_ONCE { Ok(()) } else { check(std::mem::take(&mut pages)) }
        })?;
        check(pages)?;
        let mut verified = verified.into_inner();
        verified.rotten.sort_by(|a, b| a.path.cmp(&b.path));
        verified.problems.sort();
        Ok(verified)
    }

    /// `parent` is missing where the scan has a deletion or a problem to report.
    fn check_record(
        &self,
        view: &View,
        parent: Option<&Dir>,
        path: &RelPath,
        record: &Record,
        verified: &Mutex<Verified>,
    ) -> Result<()> {
        self.progress.check()?;
        let Some((dir, name)) = path.split() else { return Ok(()) };
        for (copy, shown) in record.places().filter(|(_, shown)| shown.value().is_leaf()) {
            let spot = Spot::of(&dir, &name, copy);
            let aside = spot.area.map(|_| self.folder.dir_of(&spot).ok());
            let Some(parent) = aside.as_ref().map_or(parent, Option::as_ref) else {
                verified.lock().missing += 1;
                continue;
            };
            let found = self.read_if_unchanged(parent, spot.name.as_bytes(), shown);
            let condemned = view.get(Table::Rotten, &rotten_key(path, shown.value()))?.is_some()
                && !view.tree().entry(path)?.register.holds(shown.value());
            let verified = &mut *verified.lock();
            match found {
                Ok(Some(found)) => {
                    verified.files += 1;
                    verified.bytes += found.content().map_or(0, |content| content.size);
                    if condemned || found != *shown.value() {
                        verified.rotten.push(Rotten { path: path.clone(), copy: copy.cloned(), found });
                    }
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    verified.problems.push(Problem { path: path.clone(), cause: Cause::unreadable(error) });
                }
                Ok(None) => verified.changed += 1,
                Err(_) => verified.missing += 1,
            }
        }
        Ok(())
    }

    fn read_if_unchanged(&self, dir: &Dir, name: &[u8], shown: &Shown) -> io::Result<Option<Value>> {
        if dir.stat(name)?.print != shown.print {
            return Ok(None);
        }
        let Some(Content { size, .. }) = shown.value().content() else {
            return dir.read_link(name).map(|target| Some(Value::Symlink(target)));
        };
        let file = dir.open_file(name)?;
        let hash = match digest(&file, size, &|bytes| self.progress.advance(0, bytes)) {
            // A bad sector, or a file system that keeps checksums of its own.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Hash::default(),
            read => read?.id,
        };
        self.progress.advance(1, 0);
        let found = Value::File(Content { hash, size });
        // A fingerprint that is too fresh to trust can hide an edit, but not a match.
        let telling = sys::stat(&file)?.print == shown.print && (shown.trusted || found == *shown.value());
        Ok(telling.then_some(found))
    }

    /// Records what the rotten files really hold, and writes nothing to the ledger. Each is then like a
    /// superseded file: no scan takes it for an edit, no peer is sent it, and the first apply that can get
    /// the good version moves it to history.
    pub fn condemn(&self, rotten: &[Rotten]) -> Result<()> {
        self.folder.store.write(Durability::Now, |txn, _| {
            txn.clear(Table::Rotten)?;
            for (Rotten { path, copy, found }, (dir, name)) in
                rotten.iter().filter_map(|it| Some((it, it.path.split()?)))
            {
                let mut record = checkout::record(txn, path)?;
                let mut shown = record.place(copy.as_ref()).cloned();
                shown.iter_mut().for_each(|shown| shown.version.value = found.clone());
                record.set_place(copy.as_ref(), shown);
                txn.touch(&Position::around(dir.clone(), &name))?;
                if let Some(content) = found.content() {
                    pins::keep(txn, &self.rules.wants, path, content.size)?;
                }
                txn.put(Table::Rotten, &rotten_key(path, found), &[])?;
                let mut updates = Updates::default();
                updates.set_one(&dir, name, record);
                updates.finish(txn)?;
            }
            Ok(())
        })
    }
}
