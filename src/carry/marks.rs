//! A set of file versions, written as its few departures from some `[want]` rules. Pure.

use std::collections::BTreeMap;

use super::Live;
use crate::Result;
use crate::dag::RelPath;
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::folder::select::Wants;
use crate::ledger::{Content, Entry, Position, Tree, deeper, leaves};

/// A set that would take more is cut down to a subset.
const MAX_BYTES: usize = 640 << 10;
/// What a mark takes besides its path.
const MARK_BYTES: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Beneath,
    File,
    /// For a path in conflict: the start of the content's hash.
    Version(u64),
}
cbor_enum!(Scope { 0 => Beneath, 1 => File, 2 => Version(hash) });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mark {
    AsTheRules,
    In,
    Out,
}
cbor_enum!(Mark { 0 => AsTheRules, 1 => In, 2 => Out });

const MARKS: [Mark; 3] = [Mark::AsTheRules, Mark::In, Mark::Out];

impl Mark {
    fn admits(self, by_the_rules: impl FnOnce() -> bool) -> bool {
        self == Self::In || (self == Self::AsTheRules && by_the_rules())
    }
}

/// The narrowest mark on a version decides, and with none the rules do. It says nothing true of a version
/// that was not in the ledger that it was made from. The default has every version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub rules: Wants,
    marks: BTreeMap<(RelPath, Scope), Mark>,
}
cbor_struct!(Marks { rules, marks });

/// Says whether one version of a path belongs in a set.
pub type Judge<'a> = &'a mut dyn FnMut(Live<'_>) -> Result<bool>;

impl Marks {
    /// The live versions at and beneath `top` that `judge` admits.
    pub fn of(tree: Tree<'_>, top: &RelPath, rules: &Wants, judge: Judge<'_>) -> Result<Self> {
        let mut drafts = Drafts::default();
        Describer { tree, rules, judge }.entry(top, &tree.entry(top)?, &mut drafts)?;
        let [by_the_rules, _, outside] = drafts.0;
        let marks = if top.is_root() {
            by_the_rules.marks
        } else {
            outside.marks.into_iter().chain([((RelPath::ROOT, Scope::Beneath), Mark::Out)]).collect()
        };
        Ok(Self { rules: rules.clone(), marks: marks.into_iter().collect() })
    }

    pub fn has(&self, path: &RelPath, content: Content) -> bool {
        self.mark(path, content).admits(|| self.rules.wants(path, content.size))
    }

    /// Whether the rules alone leave this out. Unlike [`Self::has`], that is sure also of a set that was cut.
    pub fn rules_out(&self, path: &RelPath, content: Content) -> bool {
        !self.rules.wants(path, content.size) && self.mark(path, content) == Mark::AsTheRules
    }

    fn mark(&self, path: &RelPath, content: Content) -> Mark {
        let own = [Scope::Version(content.hash.short()), Scope::File].map(|scope| (path.clone(), scope));
        let above = std::iter::successors(path.split(), |(dir, _)| dir.split());
        let mut keys = own.into_iter().chain(above.map(|(dir, _)| (dir, Scope::Beneath)));
        keys.find_map(|key| self.marks.get(&key).copied()).unwrap_or(Mark::AsTheRules)
    }
}

/// The marks that some names need, under one mark from above.
#[derive(Clone, Default)]
struct Draft {
    marks: Vec<((RelPath, Scope), Mark)>,
    bytes: usize,
    /// Some marks had no room. Under [`Mark::Out`] that leaves a subset, and under the others a falsehood.
    cut: bool,
}

impl Draft {
    fn push(&mut self, path: &RelPath, scope: Scope, mark: Mark) {
        let bytes = path.sort_key().len() + MARK_BYTES;
        self.cut |= self.bytes + bytes > MAX_BYTES;
        if !self.cut {
            self.marks.push(((path.clone(), scope), mark));
            self.bytes += bytes;
        }
    }

    /// Adds the marks that are `beneath` a directory, with the directory's own, all or none.
    fn append(&mut self, dir: &RelPath, own: Option<Mark>, beneath: &Self) {
        let bytes = beneath.bytes + own.map_or(0, |_| dir.sort_key().len() + MARK_BYTES);
        // The root's mark needs no room, so that some set can always be told.
        if self.bytes + bytes <= MAX_BYTES || dir.is_root() {
            self.marks.extend(own.map(|mark| ((dir.clone(), Scope::Beneath), mark)));
            self.marks.extend_from_slice(&beneath.marks);
            (self.bytes, self.cut) = (self.bytes + bytes, self.cut || beneath.cut);
        } else {
            self.cut = true;
        }
    }
}

/// One for each of [`MARKS`].
#[derive(Default)]
struct Drafts([Draft; 3]);

impl Drafts {
    /// The best mark for a directory with these contents, if it has `inherited` from above.
    fn best(&self, inherited: Mark) -> (Mark, &Draft) {
        let whole = MARKS.into_iter().zip(&self.0).filter(|(_, draft)| !draft.cut);
        let cost = |(mark, draft): &(Mark, &Draft)| draft.marks.len() + usize::from(*mark != inherited);
        whole.min_by_key(|choice| (cost(choice), choice.0 != inherited)).unwrap_or((Mark::Out, &self.0[2]))
    }
}

struct Describer<'a> {
    tree: Tree<'a>,
    rules: &'a Wants,
    judge: Judge<'a>,
}

impl Describer<'_> {
    fn entry(&mut self, path: &RelPath, entry: &Entry, drafts: &mut Drafts) -> Result<()> {
        for live @ Live { content, .. } in Live::all(path, entry) {
            let (is_in, wanted) = ((self.judge)(live)?, self.rules.wants(path, content.size));
            let scope = if entry.in_conflict() { Scope::Version(content.hash.short()) } else { Scope::File };
            for (inherited, draft) in MARKS.into_iter().zip(&mut drafts.0) {
                if inherited.admits(|| wanted) != is_in {
                    draft.push(path, scope, if is_in { Mark::In } else { Mark::Out });
                }
            }
        }
        let Some(child) = entry.live_child() else { return Ok(()) };
        let mut beneath = Drafts::default();
        leaves(self.tree.nodes, &Position::of(path.clone()), Some(child), &mut |_, entries| {
            entries
                .iter()
                .try_for_each(|(name, it)| deeper(|| self.entry(&path.join(name), it, &mut beneath)))
        })?;
        for (inherited, draft) in MARKS.into_iter().zip(&mut drafts.0) {
            let (mark, best) = beneath.best(inherited);
            draft.append(path, (mark != inherited).then_some(mark), best);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::carry::sample::{Sample, content, path};
    use crate::dag::Cbor;
    use crate::folder::select::Patterns;

    /// Describes the paths that are `held`, checks the description, and returns its size.
    fn describe(sample: &Sample, skip: &str, held: impl Fn(&str) -> bool) -> usize {
        let rules = Wants { skip: Patterns::parse(skip.as_bytes()).unwrap(), ..Wants::default() };
        let judge = &mut |it: Live<'_>| Ok(held(&it.path.to_string()));
        let marks = Marks::of(sample.known().tree(), &RelPath::ROOT, &rules, judge).unwrap();
        for text in &sample.paths {
            assert_eq!(marks.has(&path(text), content(1)), held(text), "{text}");
        }
        marks.encode().len()
    }

    #[test]
    fn a_set_costs_its_rules_and_exceptions() {
        let name =
            |n: u32| format!("d{}/e{}/{n}.{}", n % 3, n % 5, if n.is_multiple_of(2) { "mp4" } else { "txt" });
        let sample = Sample::of((0..3000).map(name));
        assert!(describe(&sample, "", |_| true) < 10);
        assert!(describe(&sample, "", |_| false) < 20);
        assert!(describe(&sample, "*.mp4", |it| it.ends_with("txt")) < 20);
        assert!(describe(&sample, "*.mp4", |it| it.ends_with("txt") || it.starts_with("d1/")) < 30);
        assert!(describe(&sample, "", |it| !it.starts_with("d2/e3") || it.ends_with("/8.mp4")) < 50);
        describe(&sample, "*.txt", |it| it.len() % 2 == 0);
    }

    #[test]
    fn a_set_that_is_too_large_becomes_a_subset() {
        let sample = Sample::of((0..2000).map(|n| format!("d{}/{n:0>1000}", n % 2)));
        let held = |at: &RelPath| at.to_string().ends_with(['0', '1', '2', '3', '4']);
        let judge = &mut |it: Live<'_>| Ok(held(it.path));
        let marks = Marks::of(sample.known().tree(), &RelPath::ROOT, &Wants::default(), judge).unwrap();
        let told =
            Vec::from_iter(sample.paths.iter().map(|it| path(it)).filter(|it| marks.has(it, content(1))));
        assert!(told.len() > 300 && told.iter().all(held) && marks.encode().len() < MAX_BYTES + 64);
    }
}
