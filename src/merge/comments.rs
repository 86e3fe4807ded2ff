//! Comments, as far as they can be told without a parser. Some of a string may be taken for one, which can
//! cost a merge but never makes a wrong one.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::Three;

/// Everything in a piece of a file that may be a comment.
pub fn within(text: &str) -> Vec<&str> {
    if text.contains("/*") {
        return text.split_whitespace().collect();
    }
    let from_mark = text.lines().filter_map(|line| {
        [line.find('#'), line.find("//")].into_iter().flatten().min().map(|start| &line[start..])
    });
    from_mark.map(|rest| rest.trim_end().trim_end_matches(['"', '\'', ',', ']', '}'])).collect()
}

/// A comment goes with the entry beneath it, and the sides may have put different entries there. This takes
/// the surplus lines out of `merged`. `None` if one is missing, or if it is not clear which are surplus.
pub fn without_surplus(texts: Three<&str>, merged: &str) -> Option<String> {
    let (versions, counts) = (texts.map(count_lines), count_lines(merged));
    let mut quotas = HashMap::new();
    for &line in versions.as_ref().all().flat_map(HashMap::keys) {
        let count = |counts: &HashMap<&str, usize>| counts.get(line).copied().unwrap_or(0);
        let (before, now) = (versions.as_ref().map(count), count(&counts));
        let allowed = allowed(before);
        if now > *allowed.end() && before.all().all(|count| count <= 1) {
            quotas.insert(line, *allowed.end());
        } else if !allowed.contains(&now) {
            return None;
        }
    }
    let mut take = |line: &str| match quotas.get_mut(line.trim()) {
        Some(0) => false,
        Some(left) => {
            *left -= 1;
            true
        }
        None => true,
    };
    Some(merged.split_inclusive('\n').filter(|line| take(line)).collect())
}

/// How often the result may have a line that the versions have so often.
fn allowed(Three { base, ours, theirs }: Three<usize>) -> RangeInclusive<usize> {
    let apart = (ours + theirs).saturating_sub(base);
    // Changes on both sides may be one and the same.
    if ours == base || theirs == base {
        apart..=apart
    } else {
        apart.min(ours).min(theirs)..=apart.max(ours).max(theirs)
    }
}

fn count_lines(text: &str) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    for line in text.lines().map(str::trim).filter(|line| line.starts_with('#') || line.starts_with("//")) {
        *counts.entry(line).or_default() += 1;
    }
    counts
}
