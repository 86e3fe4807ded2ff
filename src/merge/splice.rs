//! Putting a structured file together from the pieces of its versions' [layouts](super::layout), by name.

use std::borrow::Cow;
use std::collections::HashMap;

use super::indent::Shift;
use super::layout::{Entry, Node, Parts, Style, end_of_line};
use super::{Three, comments, lines, order};

/// `None` if the sides have changed the same piece in different ways.
pub fn merge(files: Three<&Node<'_>>) -> Option<String> {
    merge_value(files.map(Some), Three::default())
}

fn moved(texts: Three<&str>, shifts: Three<Shift>) -> Three<Cow<'_, str>> {
    texts.zip(shifts).map(|(text, shift)| shift.apply(text))
}

/// The sides' parts, if they can be merged one by one.
fn parts_of<'n, 'a>(nodes: Three<Option<&'n Node<'a>>>) -> Option<[&'n Parts<'a>; 2]> {
    let (ours, theirs) = (nodes.ours?.parts.as_deref()?, nodes.theirs?.parts.as_deref()?);
    (ours.style == theirs.style).then_some([ours, theirs])
}

/// Only the ancestor may have none.
fn merge_value(nodes: Three<Option<&Node<'_>>>, shifts: Three<Shift>) -> Option<String> {
    let texts = nodes.map(|node| node.map_or("", |node| node.text));
    match parts_of(nodes) {
        Some([ours, theirs]) if moved(texts, shifts).settled().is_none() => {
            let (opener, closer, spacing, entries) = ("", "", String::new(), Vec::new());
            let empty =
                Parts { opener, entries, trailing_comma: false, closer, spacing, column: None, ..*ours };
            let base = nodes.base.and_then(|base| base.parts.as_deref()).unwrap_or(&empty);
            merge_parts(Three { base, ours, theirs }, shifts)
        }
        _ => merge_filler(texts, shifts),
    }
}

/// Merges comments and spaces. A change to the spaces alone gives way to one that has more to say.
fn merge_filler(texts: Three<&str>, shifts: Three<Shift>) -> Option<String> {
    let moved = moved(texts, shifts);
    let texts = moved.as_ref().map(|text| &text[..]);
    let words = texts.map(|text| text.split_whitespace().collect::<Vec<_>>());
    let respaced = || {
        let kept = words.as_ref().settled()?;
        Some(if *kept == words.ours { texts.ours } else { texts.theirs })
    };
    let by_lines = || String::from_utf8(lines::merge(texts.map(str::as_bytes)).ok()?).ok();
    texts.settled().or_else(respaced).map(str::to_owned).or_else(by_lines)
}

fn merge_parts(parts: Three<&Parts<'_>>, outer: Three<Shift>) -> Option<String> {
    let entries = merge_entries(parts, Shift::align(outer, parts.map(|parts| parts.column)))?;
    let has_commas = parts.ours.style == Style::Flow;
    let trailing_comma = parts.map(|parts| parts.trailing_comma).settled()?;
    let on_one_line =
        parts.map(|parts| parts.entries.first().is_some_and(|first| first.gap.is_none())).settled()?;
    let mut out = merge_filler(parts.map(|parts| parts.opener), outer)?;
    for (index, Written { gap, body, tail }) in entries.iter().enumerate() {
        out.push_str(if index == 0 && on_one_line { gap.trim_start() } else { gap });
        out.push_str(body);
        out.extend((has_commas && (trailing_comma || index + 1 < entries.len())).then_some(','));
        out.push_str(tail);
    }
    Some(out + &merge_filler(parts.map(|parts| parts.closer), outer)?)
}

/// An entry of the result. A comma goes between its body and its tail.
struct Written {
    gap: String,
    body: String,
    tail: String,
}

/// The gap for an entry that has none of its own.
fn spacing<'p>(parts: Three<&'p Parts<'_>>, shifts: Three<Shift>) -> Cow<'p, str> {
    let all = || parts.zip(shifts).all();
    let by_lines = parts.map(|parts| parts.column.is_some()).settled() == Some(true);
    let model = all().find(|(parts, _)| {
        if by_lines { parts.column.is_some() } else { parts.entries.len() > 1 && parts.column.is_none() }
    });
    let (model, shift) = model.unwrap_or((parts.ours, shifts.ours));
    shift.apply(&model.spacing)
}

fn merge_entries(parts: Three<&Parts<'_>>, shifts: Three<Shift>) -> Option<Vec<Written>> {
    let names = parts.map(|parts| parts.entries.iter().map(|entry| entry.name.as_str()).collect::<Vec<_>>());
    let by_name =
        parts.map(|parts| parts.entries.iter().map(|it| (&it.name[..], it)).collect::<HashMap<_, _>>());
    let spacing = spacing(parts, shifts);
    let order = order::merge(names.as_ref().map(Vec::as_slice))?;
    // The gap of the first entry added since an old one, until the other side adds one, and whose it is.
    let (mut written, mut run) = (Vec::new(), None::<(Cow<'_, str>, bool)>);
    for (index, &name) in order.iter().enumerate() {
        let entries = by_name.as_ref().map(|entries| entries.get(name).copied());
        let gaps = entries.zip(parts).zip(shifts).map(|((entry, parts), shift)| {
            // Entries that shared a line get one each where the others have come to.
            let fits = |gap: &&str| {
                parts.column.is_some() || !gap.trim_matches(' ').is_empty() || !spacing.contains('\n')
            };
            entry
                .and_then(|entry| entry.gap)
                .filter(fits)
                .map_or(Cow::from(&spacing[..]), |gap| shift.apply(gap))
        });
        match (entries.base, entries.ours, entries.theirs) {
            (_, Some(_), Some(_)) => written.push(Written {
                gap: merge_filler(gaps.as_ref().map(|gap| &gap[..]), Three::default())?,
                body: merge_body(entries, shifts)?,
                tail: merge_filler(entries.map(|entry| entry.map_or("", |it| it.tail)), shifts)?,
            }),
            (Some(base), Some(kept), None) | (Some(base), None, Some(kept)) if !says_no_more(kept, base) => {
                return None;
            }
            (None, Some(new), None) | (None, None, Some(new)) => {
                let is_ours = entries.ours.is_some();
                let (own, shift) =
                    if is_ours { (gaps.ours, shifts.ours) } else { (gaps.theirs, shifts.theirs) };
                let mut gap = &own[..];
                let (first, by_ours) = run.get_or_insert_with(|| (own.clone(), is_ours));
                if *by_ours != is_ours && !first.is_empty() {
                    let next = order[index..].iter().find_map(|name| by_name.base.get(name));
                    let old = shifts.base.apply(next.map_or(parts.base.closer, |it| it.gap.unwrap_or("")));
                    gap = without_shared(gap, &std::mem::take(first), &old);
                }
                written.push(Written {
                    gap: gap.to_owned(),
                    body: body(new, shift),
                    tail: new.tail.to_owned(),
                });
            }
            _ => {}
        }
        if entries.base.is_some() {
            run = None;
        }
    }
    Some(written)
}

/// When both sides add an entry beneath the same `old` comment, it is in both their gaps. This leaves
/// it to the `first`.
fn without_shared<'a>(gap: &'a str, first: &str, old: &str) -> &'a str {
    let starts_with_lines = |text: &str, end: usize| text.starts_with(&gap[..=end]);
    let mut ends = gap.rmatch_indices('\n').map(|(end, _)| end);
    let shared = ends.find(|&end| starts_with_lines(first, end) && starts_with_lines(old, end)).unwrap_or(0);
    &gap[end_of_line(gap, gap[..shared].trim_end().len()).min(shared)..]
}

fn body(entry: &Entry<'_>, shift: Shift) -> String {
    shift.apply(&[entry.head, entry.value.text].concat()).into_owned()
}

/// What an entry's body says, whatever its quotes, brackets and spaces.
fn gist<'a>(entry: &Entry<'a>) -> Option<(u64, Vec<&'a str>)> {
    Some((
        entry.value.meaning?,
        [entry.head, entry.value.commented].into_iter().flat_map(comments::within).collect(),
    ))
}

/// Where a value can only change as a whole, another way of writing it gives way to a change in what it says.
fn merge_body(entries: Three<Option<&Entry<'_>>>, shifts: Three<Shift>) -> Option<String> {
    let values = entries.map(|entry| entry.map(|entry| &entry.value));
    if parts_of(values).is_none() && values.map(|value| value.map(|value| value.text)).settled().is_none() {
        let gists = entries.map(|entry| entry.and_then(gist));
        if let Some(outcome) = gists.as_ref().settled().filter(|outcome| outcome.is_some()) {
            let (entry, shift) = if *outcome == gists.ours {
                (entries.ours, shifts.ours)
            } else {
                (entries.theirs, shifts.theirs)
            };
            return Some(body(entry?, shift));
        }
    }
    let head = merge_filler(entries.map(|entry| entry.map_or("", |entry| entry.head)), shifts)?;
    Some(head + &merge_value(values, shifts)?)
}

/// Whether nothing is lost if the other side's removal of `kept` stands.
fn says_no_more(kept: &Entry<'_>, base: &Entry<'_>) -> bool {
    let words = |text: &str| text.split_whitespace().collect::<String>();
    let same_body = match (gist(kept), gist(base)) {
        (Some((now, comments)), Some((before, old))) => {
            now == before && (comments.is_empty() || comments == old)
        }
        _ => words(kept.head) == words(base.head) && words(kept.value.text) == words(base.value.text),
    };
    let is_in = |now: &str, before: &str| words(before).contains(&words(now));
    same_body && is_in(kept.tail, base.tail) && is_in(kept.gap.unwrap_or(""), base.gap.unwrap_or(""))
}
