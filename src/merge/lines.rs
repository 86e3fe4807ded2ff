//! Merging by lines. As in git, changes conflict unless an unchanged line lies between them.

use std::ops::Range;

use gix_imara_diff::{Algorithm, Diff, Hunk, Interner, NoSliderHeuristic, Token};

use super::{Refusal, Three};

/// This bounds the time of a diff. A clock would too, but not alike on every replica.
const MAX_LINES: usize = 200_000;
const OPENING: &str = "<<<<<<< ";
const CLOSING: &str = ">>>>>>> ";

pub fn merge(texts: Three<&[u8]>) -> Result<Vec<u8>, Refusal> {
    merge_or(texts, |line, _| Err(Refusal::Overlap(line)))
}

/// Puts both sides' lines between markers where they overlap. The labels are for ours and theirs.
pub fn with_markers(texts: Three<&[u8]>, labels: [&str; 2]) -> Result<Vec<u8>, Refusal> {
    merge_or(texts, |_, [ours, theirs]| {
        let above = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        let rest = [&ours[above..], &theirs[above..]];
        let below = rest[0].iter().rev().zip(rest[1].iter().rev()).take_while(|(a, b)| a == b).count();
        let marks =
            [format!("{OPENING}{}\n", labels[0]), "=======\n".into(), format!("{CLOSING}{}\n", labels[1])];
        let [first, middle, last] = marks.map(String::into_bytes);
        let [upper, lower] = rest.map(|side| side[..side.len() - below].concat());
        let (above, below) = (ours[..above].concat(), ours[ours.len() - below..].concat());
        Ok([above, first, upper, middle, lower, last, below].concat())
    })
}

pub fn count_markers(text: &[u8]) -> usize {
    let is_marker = |line: &&[u8]| [OPENING, CLOSING].iter().any(|mark| line.starts_with(mark.as_bytes()));
    text.split(|byte| b"\r\n".contains(byte)).filter(is_marker).count()
}

/// `overlap` is given the number of a line in the ancestor, and what each side has from there.
fn merge_or(
    texts: Three<&[u8]>,
    overlap: impl Fn(usize, [Vec<&[u8]>; 2]) -> Result<Vec<u8>, Refusal>,
) -> Result<Vec<u8>, Refusal> {
    if let Some(text) = texts.settled() {
        return Ok(text.to_vec());
    }
    let count = texts.all().map(|text| memchr::memchr_iter(b'\n', text).count()).max().unwrap_or(0);
    if count > MAX_LINES {
        return Err(Refusal::TooLarge("200,000 lines"));
    }
    let mut interner = Interner::new(count);
    let Three { base, ours, theirs } = texts.map(|text| {
        gix_imara_diff::sources::byte_lines(text).map(|line| interner.intern(line)).collect::<Vec<_>>()
    });
    let mut sides = [&ours, &theirs].map(|side| Side::new(&base, side, interner.num_tokens()));
    let (mut merged, mut done) = (Vec::with_capacity(texts.base.len()), 0);
    let text = |lines: &[Token]| lines.iter().map(|&line| interner[line]).collect::<Vec<_>>();
    while let Some(start) = sides.iter().filter_map(Side::next_change).min() {
        let starts = sides.each_ref().map(|side| side.position(start));
        let mut end = start;
        while let Some(hunk) = sides.iter_mut().find_map(|side| side.take_change(end)) {
            end = end.max(hunk.end);
        }
        let [ours, theirs] = [0, 1].map(|n| &sides[n].lines[starts[n]..sides[n].position(end)]);
        merged.extend(text(&base[done..start]).concat());
        merged.extend(match (Three { base: &base[start..end], ours, theirs }).settled() {
            Some(lines) => text(lines).concat(),
            None => overlap(start + 1, [ours, theirs].map(text))?,
        });
        done = end;
    }
    merged.extend(text(&base[done..]).concat());
    Ok(merged)
}

/// One side's changes, taken in order.
struct Side<'a> {
    lines: &'a [Token],
    /// The next is last.
    changes: Vec<Hunk>,
    /// Where the last one that was taken ends, in the ancestor and here.
    reached: (usize, usize),
}

impl<'a> Side<'a> {
    fn new(base: &[Token], lines: &'a [Token], distinct: u32) -> Self {
        let mut diff = Diff::default();
        diff.compute_with(Algorithm::Myers, base, lines, distinct);
        diff.postprocess_with(base, lines, NoSliderHeuristic);
        let mut changes: Vec<_> = diff.hunks().collect();
        changes.reverse();
        Self { lines, changes, reached: (0, 0) }
    }

    fn next_change(&self) -> Option<usize> {
        self.changes.last().map(|hunk| hunk.before.start as usize)
    }

    /// The ancestor's lines that the next change replaces, if it starts by `line`.
    fn take_change(&mut self, line: usize) -> Option<Range<usize>> {
        let Hunk { before, after } = self.changes.pop_if(|hunk| hunk.before.start as usize <= line)?;
        self.reached = (before.end as usize, after.end as usize);
        Some(before.start as usize..before.end as usize)
    }

    /// Where the ancestor's `line` is here. It lies between the changes that were taken and the rest.
    fn position(&self, line: usize) -> usize {
        line - self.reached.0 + self.reached.1
    }
}
