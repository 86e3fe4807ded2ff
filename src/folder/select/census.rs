//! Taking stock under a selection: what is here, what is elsewhere, and which conflicts count.

use super::{Allowance, Selection};
use crate::Result;
use crate::dag::RelPath;
use crate::folder::checkout;
use crate::folder::pending::{Item, Touched};
use crate::ledger::{Ledger, Link, Nodes, Position, Value, deeper};
use crate::store::{Rows, View};

/// How one file stands on this replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    Here,
    /// It is not wanted.
    Elsewhere,
    /// A version is here, and a later or concurrent one is not wanted.
    Outdated,
    /// It is wanted, and has not arrived.
    Pending,
    Ignored,
}

impl Holding {
    /// Whether a version that `get` would fetch is not on the disk.
    pub fn is_missing(self) -> bool {
        matches!(self, Self::Elsewhere | Self::Outdated | Self::Pending)
    }
}

/// The live names that a selection keeps from the disk.
#[derive(Default)]
pub struct LeftOut {
    /// None is beneath another.
    pub ignored: Vec<RelPath>,
    pub unwanted: Vec<RelPath>,
}

/// A file or a symlink in the ledger.
pub struct Listed {
    pub path: RelPath,
    pub holding: Holding,
    /// The largest version that is missing, if one is.
    pub value: Value,
}

impl Listed {
    pub fn size(&self) -> Option<u64> {
        self.value.content().map(|content| content.size)
    }

    fn of(dir: &RelPath, item: &Item) -> Option<Self> {
        let leaves = || item.entry.values().filter(|value| value.is_leaf());
        let missing = leaves().filter(|it| !item.shows(it)).max_by_key(|it| it.content().map(|it| it.size));
        let holding = match missing {
            _ if item.allowance == Allowance::Ignored => Holding::Ignored,
            None => Holding::Here,
            Some(value) if item.wants(value) => Holding::Pending,
            Some(_) if item.record.value().is_some_and(Value::is_leaf) => Holding::Outdated,
            Some(_) => Holding::Elsewhere,
        };
        Some(Self {
            value: missing.or_else(|| leaves().next())?.clone(),
            path: dir.join(&item.name),
            holding,
        })
    }
}

type Visit<'a> = &'a mut dyn FnMut(Listed) -> Result<()>;

impl Selection {
    /// Visits the files at and beneath `path`, in order.
    pub fn list(&self, view: &View, path: &RelPath, visit: Visit<'_>) -> Result<()> {
        let entry = view.tree().entry(path)?;
        let link = entry.child.clone();
        if let Some((dir, name)) = path.split() {
            let record = checkout::record(view, path)?;
            let allowance = self.within(view, &dir).allowance(&name, &entry, &record)?;
            Listed::of(&dir, &Item { name, entry, record, allowance }).map_or(Ok(()), &mut *visit)?;
        }
        link.map_or(Ok(()), |link| self.list_directory(view, path, &link, visit))
    }

    fn list_directory(&self, view: &View, dir: &RelPath, link: &Link, visit: Visit<'_>) -> Result<()> {
        let mut names = Vec::new();
        Touched::only(Position::of(dir.clone())).slices(view, self, dir, Some(link), &mut |items, _| {
            let live = items.into_iter().filter(|item| item.entry.is_live());
            names.extend(live.map(|item| (Listed::of(dir, &item), item.name, item.entry.child)));
            Ok(())
        })?;
        names.sort_unstable_by(|a, b| a.1.cmp(&b.1));
        for (file, name, link) in names {
            file.map_or(Ok(()), &mut *visit)?;
            if let Some(link) = link {
                deeper(|| self.list_directory(view, &dir.join(&name), &link, visit))?;
            }
        }
        Ok(())
    }

    pub fn left_out(&self, view: &View) -> Result<LeftOut> {
        let mut left_out = LeftOut::default();
        let root = view.state.ledger.root.clone().filter(|_| self.leaves_out());
        let mut directories = Vec::from_iter(root.map(|link| (RelPath::ROOT, link)));
        while let Some((dir, link)) = directories.pop() {
            Touched::only(Position::of(dir.clone())).slices(
                view,
                self,
                &dir,
                Some(&link),
                &mut |items, _| {
                    for item in items.iter().filter(|item| item.entry.is_live()) {
                        let path = dir.join(&item.name);
                        if item.allowance == Allowance::Ignored
                            && self.ignores(&path, item.entry.is_directory())
                        {
                            left_out.ignored.push(path);
                            continue;
                        }
                        directories.extend(item.entry.live_child().map(|link| (path.clone(), link.clone())));
                        left_out
                            .unwanted
                            .extend(item.entry.values().any(|it| !item.wants(it)).then_some(path));
                    }
                    Ok(())
                },
            )?;
        }
        Ok(left_out)
    }

    /// The conflicts in `ledger` that are neither ignored nor out of scope.
    pub fn count_conflicts(&self, nodes: &dyn Nodes, ledger: &Ledger) -> Result<u64> {
        if !self.has_ignores() && self.scope.is_whole() {
            return Ok(ledger.tally().conflicts);
        }
        let mut conflicts = 0;
        ledger.tree(nodes).visit(&RelPath::ROOT, &|link| link.tally.conflicts > 0, &mut |path, entry| {
            let counts = entry.in_conflict() && self.scope.holds(&path);
            conflicts += u64::from(counts && !self.ignores(&path, entry.is_directory()));
            Ok(())
        })?;
        Ok(conflicts)
    }

    pub fn count_unwanted(&self, view: &View) -> Result<u64> {
        let mut files = 0;
        if self.is_partial() {
            self.list(view, &RelPath::ROOT, &mut |file| {
                files += u64::from(matches!(file.holding, Holding::Elsewhere | Holding::Outdated));
                Ok(())
            })?;
        }
        Ok(files)
    }
}

/// The files that the disk shows and that are not ignored.
pub fn count_shown(rows: &impl Rows) -> Result<u64> {
    let mut files = 0;
    checkout::beneath(rows, &RelPath::ROOT, |_, records| {
        let shown = records.iter().filter_map(|(_, record)| record.main.as_ref());
        files += shown.filter(|shown| shown.value().is_leaf() && !shown.ignored).count() as u64;
        Ok(())
    })?;
    Ok(files)
}
