//! What to do so that one name's places show its register. Pure.

use super::record::{CopyName, Record};
use crate::ledger::{Entry, Value, Version};

/// Steps are taken in order, and each only if those before it were.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Put this at the path. A tombstone removes what is there.
    Show(Version),
    /// Give what is at the path this mode and mtime.
    Adjust(Version),
    AddCopy(Version),
    RemoveCopy(CopyName),
    /// Drop the record of a path that is gone from both the disk and the ledger.
    Forget,
}

impl Step {
    /// The version that must be staged first.
    pub fn staged(&self) -> Option<&Version> {
        match self {
            Self::Show(version) if version.value != Value::Tombstone => Some(version),
            Self::AddCopy(version) => Some(version),
            _ => None,
        }
    }
}

/// `have` says which values can be staged. While a live value is neither shown nor to be had, no file
/// that it might supersede is removed.
pub fn plan(entry: &Entry, record: &Record, have: impl Fn(&Value) -> bool) -> Vec<Step> {
    let mut live: Vec<&Value> = entry.values().collect();
    if record.directory().is_some_and(|shown| shown.kept) && !entry.is_directory() {
        live.retain(|value| value.is_leaf());
        live.insert(0, &Value::Directory);
    }
    let collected = live.is_empty();
    if collected {
        live.push(&Value::Tombstone);
    }
    let main = record.value();
    let copied = |value: &Value| record.copies.iter().any(|copy| copy.shown.value() == value);
    let pending = live.iter().any(|&value| !have(value) && !copied(value) && main != Some(value));
    let stays = |main: &Value| match main {
        _ if !live.contains(&main) => pending && *main != Value::Tombstone,
        // A directory takes the name, once the file has somewhere to go.
        _ if main.is_leaf() && *live[0] == Value::Directory => !have(main) && !copied(main),
        _ => true,
    };
    let successor = || live.iter().copied().find(|&v| have(v) && (*v != Value::Tombstone || live.len() == 1));
    let Some(wanted) = main.filter(|&main| stays(main)).or_else(successor).or(main) else {
        return Vec::new();
    };

    let version = |value| entry.register.version(value);
    let uncopied =
        live.iter().filter(|&&value| value != wanted && *value != Value::Directory && !copied(value));
    let mut steps: Vec<Step> =
        uncopied.filter(|value| have(value)).map(|value| Step::AddCopy(version(value))).collect();
    match &record.main {
        None if collected => {}
        None => steps.insert(0, Step::Show(version(wanted))),
        Some(shown) if shown.value() != wanted => steps.push(Step::Show(version(wanted))),
        // It is wanted again, so its next deletion must not be taken for one that was tried already.
        Some(shown) if shown.kept && entry.is_directory() => {
            let mode = entry.register.mode(wanted).unwrap_or(shown.version.mode);
            steps.push(Step::Adjust(Version { mode, ..shown.version.clone() }));
        }
        Some(shown) if live.contains(&wanted) && entry.register.mode(wanted).is_some() => {
            let mut version = version(wanted);
            // A directory gets its mtime after the changes within it.
            if *wanted == Value::Directory {
                version.mtime = shown.version.mtime;
            }
            steps.extend((version != shown.version).then_some(Step::Adjust(version)));
        }
        Some(_) => {}
    }
    if !pending && live.contains(&wanted) {
        for (index, copy) in record.copies.iter().enumerate() {
            let value = copy.shown.value();
            let repeated = record.copies[..index].iter().any(|earlier| earlier.shown.value() == value);
            if !live.contains(&value) || value == wanted || repeated {
                steps.push(Step::RemoveCopy(copy.at.clone()));
            }
        }
    }
    if collected && !record.is_empty() {
        steps.push(Step::Forget);
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causal::{Dot, WriterId};
    use crate::dag::{Hash, Name};
    use crate::folder::record::{ConflictCopy, Shown};
    use crate::ledger::Content;

    /// `d` is a directory, `-` a tombstone, and a digit a file.
    fn value(letter: char) -> Value {
        match letter.to_digit(10) {
            Some(size) => Value::File(Content { hash: Hash::default(), size: size.into() }),
            None if letter == 'd' => Value::Directory,
            None => Value::Tombstone,
        }
    }

    /// `shown` is the path's value, or a space for no record, and then those of its copies.
    fn steps(live: &str, shown: &str, missing: &str) -> String {
        let mut entry = Entry::default();
        for (writer, letter) in (0..).zip(live.chars()) {
            entry.register.write(Dot { writer: WriterId(writer), counter: 1, stamp: 0 }, &[], value(letter));
        }
        let show = |letter| Shown::new(Version::bare(value(letter)), Default::default(), true);
        let at = |letter: char| CopyName { name: Name::new(&[letter as u8]).unwrap(), aside: None };
        let record = Record {
            main: shown.chars().next().filter(|&letter| letter != ' ').map(show),
            copies: shown
                .chars()
                .skip(1)
                .map(|letter| ConflictCopy { at: at(letter), shown: show(letter) })
                .collect(),
        };
        let letter =
            |version: Version| "d-123".chars().find(|&letter| value(letter) == version.value).unwrap();
        let words =
            plan(&entry, &record, |v| !missing.chars().any(|m| value(m) == *v)).into_iter().map(|step| {
                match step {
                    Step::Show(version) => format!("show {}", letter(version)),
                    Step::AddCopy(version) => format!("copy {}", letter(version)),
                    Step::RemoveCopy(at) => format!("remove {}", at.name),
                    other => format!("{other:?}").to_lowercase(),
                }
            });
        words.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn places_come_to_show_the_register() {
        for (live, shown, missing, expected) in [
            ("1", "1", "", ""),
            ("2", "1", "", "show 2"),
            ("12", "2", "", "copy 1"),
            ("1-", "-", "", "copy 1"),
            ("1-", " ", "", "show 1, copy -"),
            ("23", "1", "", "copy 3, show 2"),
            ("2", "12", "", "show 2, remove 2"),
            ("d1", "1", "", "copy 1, show d"),
            ("d-", "-", "", "show d"),
            ("", "1", "", "show -, forget"),
            ("", " ", "", ""),
            // What is pending holds back every removal.
            ("2", "1", "2", ""),
            ("2-", "1", "2", "copy -"),
            ("3", "12", "3", ""),
            ("d1", "1", "1", ""),
            ("1-", " ", "1", ""),
        ] {
            assert_eq!(
                steps(live, shown, missing),
                expected,
                "{live:?} shown as {shown:?} without {missing:?}"
            );
        }
    }
}
