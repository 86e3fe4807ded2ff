//! How a structured file is written, as pieces of its source, and the merge of those pieces by name.
//!
//! ```text
//! {  // opener
//!   // gap, from the end of the line before
//!   "head": value,  // tail
//! } closer
//! ```

use std::collections::HashMap;
use std::ops::Range;

use super::{Three, lines, order};

/// A value, or a whole file.
pub struct Node<'a> {
    pub span: Range<usize>,
    text: &'a str,
    /// `None` if it can only change as a whole.
    parts: Option<Box<Parts<'a>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// In brackets, with commas.
    Flow,
    /// One member after another, each on lines of its own.
    Block,
}

/// A member of a collection, as a parser finds it.
pub struct Member<'a> {
    /// `None` for an item that is no record.
    pub name: Option<String>,
    /// Where its key or its dash is, or else its value.
    pub start: usize,
    pub value: Node<'a>,
}

struct Parts<'a> {
    style: Style,
    opener: &'a str,
    entries: Vec<Entry<'a>>,
    trailing_comma: bool,
    closer: &'a str,
    /// The gap for an entry that has none of its own, and comes to follow another.
    spacing: String,
}

struct Entry<'a> {
    name: String,
    /// `None` for a first entry on the opener's line.
    gap: Option<&'a str>,
    head: &'a str,
    value: Node<'a>,
    tail: &'a str,
}

/// Where the line that `offset` is on ends.
pub fn end_of_line(source: &str, offset: usize) -> usize {
    let rest = source.as_bytes().get(offset..).unwrap_or_default();
    memchr::memchr2(b'\r', b'\n', rest).map_or(source.len(), |len| offset + len)
}

/// Cuts `text` before its first line end.
fn split_line(text: &str) -> Option<(&str, &str)> {
    text.find(['\r', '\n']).map(|end| text.split_at(end))
}

impl<'a> Node<'a> {
    pub fn whole(source: &'a str, span: Range<usize>) -> Self {
        Self { text: source.get(span.clone()).unwrap_or_default(), span, parts: None }
    }

    /// The `span` of a block runs from before the line end above it to the end of its last line.
    pub fn collection(source: &'a str, style: Style, span: Range<usize>, members: Vec<Member<'a>>) -> Self {
        Self { parts: Parts::cut(source, style, &span, members).map(Box::new), ..Self::whole(source, span) }
    }

    /// A file, or a block that starts at `start` and ends with its last member's line.
    pub fn block(source: &'a str, start: usize, members: Vec<Member<'a>>) -> Self {
        let end = members.last().map_or(start, |last| last.value.span.end);
        Self::collection(source, Style::Block, start..end_of_line(source, end), members)
    }

    pub fn file(source: &'a str, members: Vec<Member<'a>>) -> Self {
        Self::collection(source, Style::Block, 0..source.len(), members)
    }
}

impl<'a> Parts<'a> {
    fn cut(source: &'a str, style: Style, span: &Range<usize>, members: Vec<Member<'a>>) -> Option<Self> {
        let brackets = usize::from(style == Style::Flow);
        let first = members.first().map_or(span.end.checked_sub(brackets)?, |first| first.start);
        let before = source.get(span.start..first)?;
        let (opener, mut gap) = split_line(before).map_or((before, None), |(line, rest)| (line, Some(rest)));
        let spacing = match (style, gap) {
            (_, Some(gap)) => gap[gap.rfind('\n').unwrap_or(0)..].to_owned(),
            (Style::Flow, None) => " ".to_owned(),
            (Style::Block, None) => format!("\n{}", " ".repeat(source[..first].rsplit('\n').next()?.len())),
        };
        let (mut entries, mut trailing_comma) = (Vec::new(), false);
        let mut closer = source.get(span.start + opener.len()..span.end)?;
        let mut members = members.into_iter().peekable();
        while let Some(Member { name, start, value }) = members.next() {
            let next = members.peek().map(|next| next.start);
            let mut after = source.get(value.span.end..next.unwrap_or(span.end))?;
            if style == Style::Flow {
                match after.strip_prefix(',') {
                    Some(rest) => (after, trailing_comma) = (rest, next.is_none()),
                    None if next.is_some() => return None,
                    None => {}
                }
            }
            let unbroken = if style == Style::Flow { ("", after) } else { (after, "") };
            let (tail, rest) = split_line(after).unwrap_or(unbroken);
            entries.push(Entry { name: name?, gap, head: source.get(start..value.span.start)?, value, tail });
            (gap, closer) = (Some(rest), rest);
        }
        let inline = entries.get(1).and_then(|second| second.gap).filter(|gap| gap.trim().is_empty());
        let spacing = inline.filter(|_| style == Style::Flow).map_or(spacing, str::to_owned);
        Some(Self { style, opener, entries, trailing_comma, closer, spacing })
    }
}

/// `None` if the sides have changed the same piece in different ways.
pub fn merge(files: Three<&Node<'_>>) -> Option<String> {
    let mut merged = String::new();
    merge_value(Some(files.base), [files.ours, files.theirs], &mut merged).map(|()| merged)
}

fn merge_value(base: Option<&Node<'_>>, [ours, theirs]: [&Node<'_>; 2], out: &mut String) -> Option<()> {
    let texts = Three { base: base.map_or("", |base| base.text), ours: ours.text, theirs: theirs.text };
    match (texts.settled(), ours.parts.as_deref(), theirs.parts.as_deref()) {
        (Some(text), ..) => out.push_str(text),
        (None, Some(ours), Some(theirs)) if ours.style == theirs.style => {
            let (opener, closer, spacing) = ("", "", String::new());
            let empty =
                Parts { opener, entries: Vec::new(), trailing_comma: false, closer, spacing, ..*ours };
            let base = base.and_then(|base| base.parts.as_deref()).unwrap_or(&empty);
            merge_parts(Three { base, ours, theirs }, out)?;
        }
        _ => out.push_str(&merge_filler(texts)?),
    }
    Some(())
}

/// Merges comments and spaces. A change to the spaces alone gives way to one that has more to say.
fn merge_filler(texts: Three<&str>) -> Option<String> {
    let words = texts.map(|text| text.split_whitespace().collect::<Vec<_>>());
    let respaced = || {
        let kept = words.as_ref().settled()?;
        Some(if *kept == words.ours { texts.ours } else { texts.theirs })
    };
    let by_lines = || String::from_utf8(lines::merge(texts.map(str::as_bytes)).ok()?).ok();
    texts.settled().or_else(respaced).map(str::to_owned).or_else(by_lines)
}

fn merge_parts(parts: Three<&Parts<'_>>, out: &mut String) -> Option<()> {
    let entries = merge_entries(parts)?;
    let has_commas = parts.ours.style == Style::Flow;
    let trailing_comma = parts.map(|parts| parts.trailing_comma).settled()?;
    let on_one_line =
        parts.map(|parts| parts.entries.first().is_some_and(|first| first.gap.is_none())).settled()?;
    out.push_str(&merge_filler(parts.map(|parts| parts.opener))?);
    for (index, Written { gap, body, tail }) in entries.iter().enumerate() {
        out.push_str(if index == 0 && on_one_line { gap.trim_start() } else { gap });
        out.push_str(body);
        out.extend((has_commas && (trailing_comma || index + 1 < entries.len())).then_some(','));
        out.push_str(tail);
    }
    out.push_str(&merge_filler(parts.map(|parts| parts.closer))?);
    Some(())
}

/// An entry of the result. A comma goes between its body and its tail.
struct Written {
    gap: String,
    body: String,
    tail: String,
}

fn merge_entries(parts: Three<&Parts<'_>>) -> Option<Vec<Written>> {
    let names = parts.map(|parts| parts.entries.iter().map(|entry| entry.name.as_str()).collect::<Vec<_>>());
    let by_name =
        parts.map(|parts| parts.entries.iter().map(|it| (&it.name[..], it)).collect::<HashMap<_, _>>());
    let spacing = &parts.all().find(|parts| parts.entries.len() > 1).unwrap_or(parts.ours).spacing;
    let order = order::merge(names.as_ref().map(Vec::as_slice))?;
    let (mut written, mut added) = (Vec::new(), Vec::new());
    for (index, &name) in order.iter().enumerate() {
        let Three { base, ours, theirs } = by_name.as_ref().map(|entries| entries.get(name).copied());
        match (base, ours, theirs) {
            (_, Some(ours), Some(theirs)) => written.push(Entry::merge(base, [ours, theirs], spacing)?),
            (Some(base), Some(kept), None) | (Some(base), None, Some(kept))
                if !kept.says_no_more_than(base) =>
            {
                return None;
            }
            (None, Some(new), None) | (None, None, Some(new)) => {
                let mut gap = new.gap.unwrap_or(spacing);
                let is_ours = ours.is_some();
                if let Some(&(_, first)) = added.first().filter(|&&(side, _)| side != is_ours)
                    && added.iter().all(|&(side, _)| side != is_ours)
                {
                    let next = order[index..].iter().find_map(|name| by_name.base.get(name));
                    gap =
                        without_shared(gap, first, next.map_or(parts.base.closer, |it| it.gap.unwrap_or("")));
                }
                added.push((is_ours, gap));
                let body = [new.head, new.value.text].concat();
                written.push(Written { gap: gap.to_owned(), body, tail: new.tail.to_owned() });
            }
            _ => {}
        }
        if base.is_some() {
            added.clear();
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

impl Entry<'_> {
    fn merge(base: Option<&Self>, [ours, theirs]: [&Self; 2], spacing: &str) -> Option<Written> {
        let entries = Three { base, ours: Some(ours), theirs: Some(theirs) };
        let mut body = merge_filler(entries.map(|entry| entry.map_or("", |entry| entry.head)))?;
        merge_value(base.map(|base| &base.value), [&ours.value, &theirs.value], &mut body)?;
        let gap = merge_filler(entries.map(|entry| entry.and_then(|entry| entry.gap).unwrap_or(spacing)))?;
        Some(Written { gap, body, tail: merge_filler(entries.map(|entry| entry.map_or("", |it| it.tail)))? })
    }

    /// Whether nothing is lost if the other side's removal of this entry stands.
    fn says_no_more_than(&self, base: &Self) -> bool {
        let words = |entry: &Self| {
            [entry.head, entry.value.text, entry.tail].map(|text| text.split_whitespace().collect::<String>())
        };
        words(self) == words(base) && base.gap.unwrap_or("").contains(self.gap.unwrap_or("").trim())
    }
}
