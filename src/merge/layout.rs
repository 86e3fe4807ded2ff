//! How a structured file is written, as pieces of its source.
//!
//! ```text
//! {  // opener
//!   // gap, from the end of the line before
//!   "head": value,  // tail
//! } closer
//! ```

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use super::data::Data;
use super::indent;

/// A value, or a whole file.
pub struct Node<'a> {
    pub span: Range<usize>,
    pub text: &'a str,
    /// A hash of its data, which another way of writing it has too.
    pub meaning: Option<u64>,
    /// As much of the text as may hold comments.
    pub commented: &'a str,
    /// `None` if it can only change as a whole.
    pub parts: Option<Box<Parts<'a>>>,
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

pub struct Parts<'a> {
    pub style: Style,
    pub opener: &'a str,
    pub entries: Vec<Entry<'a>>,
    pub trailing_comma: bool,
    pub closer: &'a str,
    /// The gap for an entry that has none of its own, and comes to follow another.
    pub spacing: String,
    /// Where the first entry starts, if it leads its line.
    pub column: Option<usize>,
}

pub struct Entry<'a> {
    pub name: String,
    /// `None` for a first entry on the opener's line.
    pub gap: Option<&'a str>,
    pub head: &'a str,
    pub value: Node<'a>,
    pub tail: &'a str,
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
        let text = source.get(span.clone()).unwrap_or_default();
        Self { text, span, meaning: None, commented: text, parts: None }
    }

    /// Pairs this with its data.
    pub fn saying(self, data: Data) -> (Data, Self) {
        let mut hasher = DefaultHasher::new();
        data.hash(&mut hasher);
        let commented = match data {
            // The header of a block scalar.
            Data::String(_) if self.text.starts_with(['|', '>']) => &self.text[..end_of_line(self.text, 0)],
            Data::String(_) => "",
            _ => self.text,
        };
        (data, Self { meaning: Some(hasher.finish()), commented, ..self })
    }

    /// A scalar that says just what is written.
    pub fn bare(source: &'a str, span: Range<usize>) -> (Data, Self) {
        let node = Self::whole(source, span);
        let data = Data::Bare(node.text.to_owned());
        node.saying(data)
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
        let column = members.first().and_then(|first| indent::column(source, first.start));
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
        Some(Self { style, opener, entries, trailing_comma, closer, spacing, column })
    }
}
