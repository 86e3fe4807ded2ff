//! Moving each version's lines sideways, so that they fit together where a side has indented differently.

use std::borrow::Cow;

use super::Three;

/// This bounds how much a file can grow.
const MAX_SHIFT: isize = 32;

/// How many columns to the right a version's lines move.
#[derive(Clone, Copy, Default)]
pub struct Shift(isize);

/// The column of `offset`, if only spaces and the dashes of a list come before it on its line.
pub fn column(source: &str, offset: usize) -> Option<usize> {
    let above = source.get(..offset)?.trim_end_matches([' ', '-']);
    above.ends_with('\n').then_some(offset - above.len())
}

impl Shift {
    /// For the members of a collection, which start at `columns` and whose owner moves by `outer`.
    pub fn align(outer: Three<Self>, columns: Three<Option<usize>>) -> Three<Self> {
        let moved = columns.zip(outer).map(|(column, shift)| Some(column? as isize + shift.0));
        let target = moved.settled().flatten().or(moved.ours).or(moved.theirs);
        let shift =
            |column: Option<usize>| Some(Self((target? - column? as isize).clamp(-MAX_SHIFT, MAX_SHIFT)));
        columns.zip(outer).map(|(column, outer)| shift(column).unwrap_or(outer))
    }

    /// Moves each line that starts within `text`, unless it is empty.
    pub fn apply(self, text: &str) -> Cow<'_, str> {
        if self.0 == 0 {
            return text.into();
        }
        let mut lines = text.split('\n').peekable();
        let mut moved = lines.next().unwrap_or_default().to_owned();
        while let Some(line) = lines.next() {
            let rest = line.trim_start_matches(' ');
            let is_empty = matches!(line, "" | "\r") && lines.peek().is_some();
            let indent = if is_empty { 0 } else { (line.len() - rest.len()).saturating_add_signed(self.0) };
            moved.extend(["\n", &" ".repeat(indent), rest]);
        }
        moved.into()
    }
}
