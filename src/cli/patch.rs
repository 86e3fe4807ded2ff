//! The lines that differ between two versions of a file, as a unified diff that is safe to print.

use std::time::Duration;

use similar::TextDiff;

use crate::Result;
use crate::dag::{RelPath, printable};
use crate::folder::Folder;
use crate::folder::conflict::{Conflict, Variant};
use crate::ledger::{Change, Content, Difference, Value, Version};
use crate::session::Comparison;

/// Both versions are held in memory, and one may cross a slow link.
const LARGEST: u64 = 4 << 20;
/// After this, a patch is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);

/// What one side has at a path.
enum Text {
    Absent,
    Lines(String),
    /// Why it is not shown.
    Withheld(&'static str),
}

/// `None` where no bytes differ.
pub fn of(comparison: &Comparison<'_>, difference: &Difference) -> Result<Option<String>> {
    let Difference { path, change, here, there } = difference;
    if matches!(change, Change::Mode | Change::Moved { .. }) {
        return Ok(None);
    }
    let old = text(here, there, |content| comparison.read_here(path, content))?;
    let new = match old {
        Text::Withheld(_) => Text::Absent,
        _ => text(there, here, |content| comparison.read_there(path, content))?,
    };
    Ok(render(path, [("here", &old), ("there", &new)]))
}

/// From the first of a conflict's versions to `other`. Each is labelled with its replica.
pub fn within(folder: &Folder, conflict: &Conflict, other: &Variant) -> Result<Option<String>> {
    let side = |variant: &Variant| {
        let label = variant.commits.last().map_or_else(|| "here".to_owned(), |commit| commit.name.clone());
        let Some(spot) = &variant.shown_at else { return Ok((label, Text::Withheld("not here yet"))) };
        let read = |content| Ok(folder.read_version(spot, content).ok());
        text(std::slice::from_ref(&variant.version), &[], read).map(|text| (label, text))
    };
    let (old, new) = (side(&conflict.variants[0])?, side(other)?);
    Ok(render(&conflict.path, [(&old.0, &old.1), (&new.0, &new.1)]))
}

/// Of a conflict's versions, one that the other side lacks is shown.
fn text(
    side: &[Version],
    other: &[Version],
    read: impl FnOnce(Content) -> Result<Option<Vec<u8>>>,
) -> Result<Text> {
    let own = side.iter().find(|version| other.iter().all(|other| other.value != version.value));
    Ok(match own.or(side.first()).map(|version| &version.value) {
        Some(Value::File(content)) if content.size > LARGEST => Text::Withheld("too large to show"),
        Some(Value::File(content)) => match read(*content)?.map(String::from_utf8) {
            Some(Ok(text)) if !text.contains('\0') => Text::Lines(text),
            Some(_) => Text::Withheld("binary, or not UTF-8"),
            None => Text::Withheld("changed or unreadable since the scan"),
        },
        Some(Value::Symlink(target)) => Text::Lines(format!("symlink to {}\n", printable(target))),
        Some(Value::Directory | Value::Tombstone) | None => Text::Absent,
    })
}

fn render(path: &RelPath, sides: [(&str, &Text); 2]) -> Option<String> {
    let [(old_label, old), (new_label, new)] = match sides.map(|side| labelled(path, side)) {
        [Ok(old), Ok(new)] => [old, new],
        [Err(reason), _] | [_, Err(reason)] => return Some(format!("  ({reason})\n")),
    };
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(old, new);
    (old != new).then(|| safe(&diff.unified_diff().header(&old_label, &new_label).to_string()))
}

fn labelled<'a>(path: &RelPath, (side, text): (&str, &'a Text)) -> Result<(String, &'a str), &'static str> {
    match text {
        Text::Absent => Ok(("/dev/null".into(), "")),
        Text::Lines(lines) => Ok((format!("{side}/{path}"), lines)),
        Text::Withheld(reason) => Err(reason),
    }
}

/// Escapes what could drive a terminal. Line ends, tabs and backslashes stay, so `patch` takes the result.
fn safe(patch: &str) -> String {
    let mut safe = String::with_capacity(patch.len());
    for piece in patch.split_inclusive(['\n', '\t', '\\']) {
        let body = piece.strip_suffix("\r\n").or(piece.strip_suffix(['\n', '\t', '\\'])).unwrap_or(piece);
        safe += &printable(body.as_bytes());
        safe += &piece[body.len()..];
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch(old: Text, new: Text) -> Option<String> {
        render(&RelPath::parse(b"f").unwrap(), [("here", &old), ("there", &new)])
    }

    #[test]
    fn escapes_are_defused_and_ordinary_text_is_kept() {
        let shown = patch(Text::Absent, Text::Lines("\ta\\b\r\n\x1b[2J\n".into()));
        assert_eq!(shown.unwrap(), "--- /dev/null\n+++ there/f\n@@ -0,0 +1,2 @@\n+\ta\\b\r\n+\\u{1b}[2J\n");
    }

    #[test]
    fn a_directory_or_an_empty_file_has_no_patch() {
        assert_eq!(patch(Text::Absent, Text::Absent), None);
        assert_eq!(patch(Text::Lines(String::new()), Text::Absent), None);
    }
}
