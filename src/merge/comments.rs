//! Comments, as far as they can be told without a parser. Some of a string may be taken for one, which can
//! cost a merge but never makes a wrong one.

use std::collections::HashMap;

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

/// Whether each line of comment is in `merged` as often as the sides' changes make it. A comment belongs to
/// the entry beneath it, and the sides may have put different entries there.
pub fn add_up(texts: Three<&str>, merged: &str) -> bool {
    let (versions, merged) = (texts.map(count_lines), count_lines(merged));
    versions.as_ref().all().chain([&merged]).flat_map(HashMap::keys).all(|line| {
        let count = |counts: &HashMap<&str, usize>| counts.get(line).copied().unwrap_or(0);
        let Three { base, ours, theirs } = versions.as_ref().map(count);
        let apart = (ours + theirs).saturating_sub(base);
        // Changes on both sides may be one and the same.
        let allowed = if ours == base || theirs == base {
            apart..=apart
        } else {
            apart.min(ours).min(theirs)..=apart.max(ours).max(theirs)
        };
        allowed.contains(&count(&merged))
    })
}

fn count_lines(text: &str) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    for line in text.lines().map(str::trim).filter(|line| line.starts_with('#') || line.starts_with("//")) {
        *counts.entry(line).or_default() += 1;
    }
    counts
}
