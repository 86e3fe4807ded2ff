//! The bytes of listed files' versions, kept in the store for merges to come.
//!
//! Only a version that two replicas have had can be their common ancestor. So versions are kept as they
//! leave or arrive, and the saves in between cost nothing.

use std::collections::{BTreeMap, BTreeSet};

use zstd::bulk::{Compressor, decompress};

use super::combine::value_of;
use crate::causal::{Dot, Vector, WriterId};
use crate::dag::cbor::cbor_struct;
use crate::dag::{Cbor, RelPath};
use crate::error::Doing;
use crate::folder::Work;
use crate::folder::checkout::Finder;
use crate::folder::spot::Spot;
use crate::ledger::{Entry, Link, Register, VersionId};
use crate::merge::MAX_SIZE;
use crate::store::{Durability, Rows, Table, Txn, View, directory_key};
use crate::{Error, Result};

/// For all of them, compressed. Less on a disk that is nearly full.
const BUDGET: u64 = 512 << 20;
/// How many of a path's latest versions stay while less than half the budget is used. After that, one does.
const LATEST: usize = 8;
const STOCK_KEY: &[u8] = b"ancestors";

/// What is kept, and how things stood when that was last looked into.
#[derive(Default)]
struct Stock {
    bytes: u64,
    rules: u64,
    vector: Vector,
    last_batch: u64,
}
cbor_struct!(Stock { bytes, rules, vector, last_batch });

impl Stock {
    fn read(rows: &impl Rows) -> Result<Self> {
        Ok(rows.value(Table::Top, STOCK_KEY)?.unwrap_or_default())
    }

    /// Removes the bytes of the versions in `list` that are not in `staying`.
    fn discard(&mut self, txn: &mut Txn<'_>, path: &RelPath, list: &[Kept], staying: &[Kept]) -> Result<()> {
        let mut settled: BTreeSet<_> = staying.iter().map(|kept| kept.version).collect();
        list.iter().filter(|kept| settled.insert(kept.version)).try_for_each(|kept| {
            self.bytes = self.bytes.saturating_sub(kept.bytes);
            txn.remove(Table::Ancestors, &key(path, kept.version))
        })
    }
}

/// One write of a version. A file that returns to an earlier content lists it again, and has its bytes once.
#[derive(Clone, Copy, PartialEq)]
struct Kept {
    version: VersionId,
    dot: Dot,
    bytes: u64,
}
cbor_struct!(Kept { version, dot, bytes });

fn key(path: &RelPath, version: VersionId) -> Vec<u8> {
    [&directory_key(path)[..], &version.0.to_be_bytes()].concat()
}

/// Oldest first.
fn kept_of(rows: &impl Rows, path: &RelPath) -> Result<Vec<Kept>> {
    Ok(rows.value(Table::AncestorLists, path.sort_key())?.unwrap_or_default())
}

fn paths_in(rows: &impl Rows, table: Table, within: &RelPath) -> Result<Vec<RelPath>> {
    let keys = rows.keys(table, within.sort_key())?;
    keys.iter().map(|key| RelPath::from_sort_key(key).map_err(Error::damaged)).collect()
}

pub(super) fn read(view: &View, path: &RelPath, version: VersionId) -> Option<Vec<u8>> {
    let packed = view.get(Table::Ancestors, &key(path, version)).ok()??;
    let size = zstd::zstd_safe::get_frame_content_size(&packed).ok()??.min(MAX_SIZE);
    decompress(&packed, size as usize).ok().filter(|bytes| value_of(bytes).id() == version)
}

impl Work<'_> {
    /// Keeps the listed versions that have come to be shown since this was last done.
    pub fn keep_ancestors(&self) -> Result<()> {
        if self.rules.merges.is_empty() {
            return Ok(());
        }
        let view = self.folder.store.view()?;
        let (before, rules, state) = (Stock::read(&view)?, self.rules.merges.sum(), &view.state);
        if (before.rules, &before.vector, before.last_batch)
            == (rules, &state.ledger.vector, state.last_batch)
        {
            return Ok(());
        }
        let firsts = first_news(&view, (before.rules == rules).then_some(&before.vector))?;
        let is_news = |writer, counter| firsts.get(&writer).is_some_and(|&first| counter >= first);
        let has_news = |link: &Link| link.newest.iter().any(|(&writer, &counter)| is_news(writer, counter));
        let space = self.folder.root.space().ok().filter(|space| space.total > 0);
        let mut keeper = Keeper {
            work: self,
            view: &view,
            budget: space.map_or(BUDGET, |space| BUDGET.min((before.bytes + space.available) / 8)),
            stock: Stock {
                rules,
                vector: state.ledger.vector.clone(),
                last_batch: state.last_batch,
                ..before
            },
            finder: Finder::default(),
            compressor: Compressor::new(1).doing(|| "compress ancestors")?,
        };
        self.folder.store.write(Durability::Later, |txn, _| {
            for path in paths_in(&view, Table::AncestorsDue, &RelPath::ROOT)? {
                txn.remove(Table::AncestorsDue, path.sort_key())?;
                keeper.keep(txn, &path, &view.tree().entry(&path)?)?;
            }
            view.tree().visit(&RelPath::ROOT, &has_news, &mut |path, entry| {
                let changed = entry.register.writes().any(|(_, dot)| is_news(dot.writer, dot.counter));
                if changed { keeper.keep(txn, &path, entry) } else { Ok(()) }
            })?;
            txn.put(Table::Top, STOCK_KEY, &keeper.stock.encode())
        })
    }

    /// For the end of a scan, so that a new rule counts at once and not only from the next sync.
    pub(in crate::folder) fn follow_merge_rules(&self) -> Result<()> {
        let merges = &self.rules.merges;
        let known = merges.is_empty() || Stock::read(&self.folder.store.view()?)?.rules == merges.sum();
        if known || !self.folder.is_replica() { Ok(()) } else { self.keep_ancestors() }
    }

    /// Drops the ancestors of the paths that are gone, or that no rule lists any more.
    pub(in crate::folder) fn drop_stale_ancestors(&self) -> Result<()> {
        let view = self.folder.store.view()?;
        let stale =
            |path: &RelPath| Ok(!self.rules.merges.lists(path) || !view.tree().entry(path)?.is_live());
        self.drop_ancestors(&RelPath::ROOT, stale).map(drop)
    }

    /// Drops every ancestor at and beneath `within`. What is shown there is kept again later.
    pub(in crate::folder) fn purge_ancestors(&self, within: &RelPath) -> Result<()> {
        if self.drop_ancestors(within, |_| Ok(true))? { self.folder.store.shrink() } else { Ok(()) }
    }

    /// Returns whether there were any to look at.
    fn drop_ancestors(&self, within: &RelPath, unwanted: impl Fn(&RelPath) -> Result<bool>) -> Result<bool> {
        let paths = paths_in(&self.folder.store.view()?, Table::AncestorLists, within)?;
        if paths.is_empty() {
            return Ok(false);
        }
        self.folder.store.write(Durability::Now, |txn, _| {
            let mut stock = Stock { rules: 0, ..Stock::read(txn)? };
            for path in &paths {
                if unwanted(path)? {
                    let list = kept_of(txn, path)?;
                    stock.discard(txn, path, &list, &[])?;
                    txn.remove(Table::AncestorLists, path.sort_key())?;
                }
            }
            txn.put(Table::Top, STOCK_KEY, &stock.encode()).map(|()| true)
        })
    }
}

/// The lowest counter of each writer's commits that `seen` does not cover.
fn first_news(view: &View, seen: Option<&Vector>) -> Result<BTreeMap<WriterId, u64>> {
    let (ledger, mut firsts) = (&view.state.ledger, BTreeMap::new());
    for writer in ledger.vector.writers() {
        let first = match seen.filter(|seen| seen.counter(writer) > 0) {
            Some(seen) => {
                ledger.lineage(view).beyond(writer, seen.heads_of(writer))?.last().map(|it| it.dot.counter)
            }
            None => Some(0),
        };
        firsts.extend(first.map(|first| (writer, first)));
    }
    Ok(firsts)
}

struct Keeper<'a> {
    work: &'a Work<'a>,
    view: &'a View,
    budget: u64,
    stock: Stock,
    finder: Finder,
    compressor: Compressor<'static>,
}

impl Keeper<'_> {
    fn keep(&mut self, txn: &mut Txn<'_>, path: &RelPath, entry: &Entry) -> Result<()> {
        let Some((dir, name)) = path.split().filter(|_| self.work.rules.merges.lists(path)) else {
            return Ok(());
        };
        self.work.progress.check()?;
        let before = kept_of(txn, path)?;
        let mut list = before.clone();
        for (value, dot) in entry.register.writes() {
            let Some(content) = value.content().filter(|content| content.size <= MAX_SIZE) else { continue };
            let version = value.id();
            if let Some(&kept) = list.iter().find(|kept| kept.version == version) {
                list.retain(|kept| (kept.version, kept.dot) != (version, dot));
                list.push(Kept { dot, ..kept });
            } else if self.stock.bytes < self.budget || !list.is_empty() {
                let record = self.finder.find(self.view, &dir, &name)?;
                let spot = record.and_then(|record| Spot::showing(&dir, &name, record, content));
                let Some(bytes) = spot.and_then(|spot| self.work.folder.read_version(&spot, content).ok())
                else {
                    txn.put(Table::AncestorsDue, path.sort_key(), &[])?;
                    continue;
                };
                let packed = self.compressor.compress(&bytes).doing(|| "compress an ancestor")?;
                txn.put(Table::Ancestors, &key(path, version), &packed)?;
                self.stock.bytes += packed.len() as u64;
                list.push(Kept { version, dot, bytes: packed.len() as u64 });
            }
        }
        let needed = self.needed(&list, &entry.register);
        self.stock.discard(txn, path, &list, &needed)?;
        list.retain(|kept| needed.contains(kept));
        match list.is_empty() {
            _ if list == before => Ok(()),
            true => txn.remove(Table::AncestorLists, path.sort_key()),
            false => txn.put(Table::AncestorLists, path.sort_key(), &list.encode()),
        }
    }

    /// The latest versions, the last that each member has heard of, and the ancestors of a standing conflict.
    fn needed(&self, list: &[Kept], register: &Register) -> Vec<Kept> {
        let pasts: Vec<_> = register.values().filter_map(|value| register.past(value)).collect();
        let room = self.budget.saturating_sub(self.stock.bytes);
        if pasts.is_empty() {
            return Vec::new();
        }
        let latest = list.iter().rev().take(if room > self.budget / 2 { LATEST } else { 1 });
        let members = self.view.state.ledger.members.awaited(self.view.state.author.writer);
        let heard = members.filter(|_| room > 0).filter_map(|(_, member)| {
            list.iter().rfind(|kept| kept.dot.counter <= member.acknowledged.counter(kept.dot.writer))
        });
        let find = |version| list.iter().find(|kept| kept.version == version);
        let bases =
            pasts.windows(2).flat_map(|pair| pair[0].bases(&pair[1], |_, _| true, |it| find(it).is_some()));
        latest.chain(heard).chain(bases.flatten().filter_map(|base| find(base.version))).copied().collect()
    }
}
