//! Gists: what a file says, for a format in which the bytes change although nothing is said anew.
//!
//! A version yields to a concurrent one that says the same, or that was made from one that did. It is
//! then no value of its register, and causes no conflict.

use super::register::{Fact, Register};
use super::value::Value;
use crate::causal::Dot;
use crate::dag::Invalid;
use crate::dag::cbor::cbor_struct;

/// A version that is further behind than this is in conflict like any other.
const MAX_SUMS: usize = 32;
const MAX_FILES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gist {
    /// How often the meaning has changed.
    depth: u64,
    /// The start of this file's hash and of those that it was made from, each with its depth. Newest first.
    files: Vec<(u64, u64)>,
    /// The meaning at this depth, and at each before it.
    sums: Vec<u64>,
}
cbor_struct!(Gist { depth, files, sums });

impl Gist {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        let fits = (1..=MAX_FILES).contains(&self.files.len()) && (1..=MAX_SUMS).contains(&self.sums.len());
        Invalid::unless(fits, "a gist is empty or too long")
    }

    fn is_of(&self, value: &Value) -> bool {
        self.files.first().map(|(file, _)| *file) == value.content().map(|content| content.hash.short())
    }

    /// The sums from `depth` back.
    fn sums_from(&self, depth: u64) -> Option<&[u64]> {
        self.sums.get(usize::try_from(self.depth.checked_sub(depth)?).ok()?..).filter(|sums| !sums.is_empty())
    }

    /// The greatest gist yields to none.
    fn yields_to(&self, other: &Self) -> bool {
        let says_it = |sums: &[u64]| sums.first() == self.sums.first();
        self < other && (says_it(&other.sums) || other.sums_from(self.depth).is_some_and(says_it))
    }
}

impl Register {
    fn gists(&self) -> impl Iterator<Item = (&Gist, Dot)> {
        // They sort last.
        self.variants().iter().rev().map_while(|variant| match &variant.fact {
            Fact::Gist(gist) => Some((&**gist, variant.dot)),
            _ => None,
        })
    }

    /// The gists that the write of `value` with `dot` yields to.
    fn victors(&self, value: &Value, dot: Dot) -> impl Iterator<Item = &Gist> {
        let own = self.gists().find(|(gist, with)| *with == dot && gist.is_of(value));
        self.gists()
            .map(|(gist, _)| gist)
            .filter(move |other| own.is_some_and(|(own, _)| own.yields_to(other)))
    }

    pub(super) fn has_yielded(&self, value: &Value, dot: Dot) -> bool {
        self.victors(value, dot).next().is_some()
    }

    /// That of a file that is in the register, or that one there was made from.
    pub fn gist_of(&self, value: &Value) -> Option<Gist> {
        let file = value.content()?.hash.short();
        self.gists().find_map(|(gist, _)| {
            let files = gist.files[gist.files.iter().position(|(other, _)| *other == file)?..].to_vec();
            let depth = files[0].1;
            Some(Gist { depth, files, sums: gist.sums_from(depth)?.to_vec() })
        })
    }

    /// States that `value`, which `dot` wrote in place of a file with the gist `before`, means `sum`.
    pub fn write_gist(&mut self, dot: Dot, value: &Value, sum: u64, before: Option<Gist>) {
        let Some(content) = value.content() else { return };
        let mut gist = before.unwrap_or_default();
        if gist.sums.first() != Some(&sum) {
            gist.depth = gist.depth.saturating_add(1);
            gist.sums.insert(0, sum);
            gist.sums.truncate(MAX_SUMS);
        }
        gist.files.insert(0, (content.hash.short(), gist.depth));
        gist.files.truncate(MAX_FILES);
        self.retain(|old| old.dot != dot || !matches!(old.fact, Fact::Gist(_)));
        self.insert(dot, Fact::Gist(Box::new(gist)));
    }

    /// Prepares for `dot` to write `value` over `superseded`. Their gists go with them, and so does what
    /// yielded to them. A value that is written again keeps its gist.
    pub(super) fn supersede_gists(&mut self, dot: Dot, superseded: &[Value], value: &Value) {
        if self.gists().next().is_none() {
            return;
        }
        let (before, goes) = (self.clone(), |gist: &Gist| superseded.iter().any(|value| gist.is_of(value)));
        self.retain(|old| match &old.fact {
            Fact::Value(value) => !before.victors(value, old.dot).any(goes),
            Fact::Gist(gist) => {
                !goes(gist) && !before.gists().any(|(other, _)| gist.yields_to(other) && goes(other))
            }
            _ => true,
        });
        if let Some((gist, _)) = before.gists().find(|(gist, _)| gist.is_of(value)) {
            self.insert(dot, Fact::Gist(Box::new(gist.clone())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causal::WriterId;
    use crate::dag::Domain;
    use crate::ledger::Content;

    /// Each side starts from a file that says `a`, and writes files that say these letters. Returns the
    /// last words that stand.
    fn standing(sides: [&str; 2]) -> Vec<usize> {
        let file = |writer: u64, counter: u64| {
            Value::File(Content { hash: Domain::Chunk.hash(&[writer as u8, counter as u8]), size: writer })
        };
        let write = |register: &mut Register, writer, counter, sum: u8| {
            let (dot, old) =
                (Dot { writer: WriterId(writer), counter, stamp: 0 }, register.values().next().cloned());
            let before = old.as_ref().and_then(|old| register.gist_of(old));
            register.write(dot, old.as_slice(), file(writer, counter));
            register.write_gist(dot, &file(writer, counter), sum.into(), before);
        };
        let [a, b] = [0, 1].map(|writer| {
            let mut register = Register::default();
            write(&mut register, 9, 1, b'a');
            (1..)
                .zip(sides[writer].bytes())
                .for_each(|(counter, sum)| write(&mut register, writer as u64, counter, sum));
            register
        });
        let mut merged = a.merge(b, |dot| dot.writer.0 != 1, |dot| dot.writer.0 != 0);
        let sides: Vec<_> = merged.values().filter_map(Value::content).map(|it| it.size as usize).collect();
        write(&mut merged, 5, 1, b'z');
        assert_eq!(merged.values().count(), sides.len(), "what had yielded is back");
        sides
    }

    #[test]
    fn only_what_says_nothing_new_yields() {
        assert_eq!(standing(["aa", "a"]).len(), 1);
        assert_eq!(standing(["aaa", "bbc"]), [1]);
        assert_eq!(standing(["bc", "b"]), [0]);
        assert_eq!(standing(["bb", "c"]).len(), 2);
        assert_eq!(standing(["ba", "b"]), [0], "going back is a change");
    }
}
