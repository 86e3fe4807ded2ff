//! Reading YAML. An alias is kept as its name and never expanded, so it costs no more than its text.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::data::{Data, Label};
use super::keyed::{Mistake, Parsed};
use super::layout::{Member, Node, Style, end_of_line};

pub fn parse<'a>(source: &'a str, keys: &[String]) -> Result<Parsed<'a>, Mistake> {
    let offsets = (!source.is_ascii()).then(|| source.char_indices().map(|(offset, _)| offset).collect());
    let mut reader =
        Reader { source, keys, parser: Parser::new_from_str(source), offsets, anchors: HashSet::new() };
    let (mut documents, mut members) = (Vec::new(), Vec::new());
    loop {
        match reader.next()? {
            (Event::DocumentStart(has_marker), marker) => {
                reader.anchors.clear();
                let (root, marker) = (reader.next()?, if has_marker { marker } else { 0..0 });
                let (data, value) = reader.value(root, marker.end, 0)?;
                members.push(Member { name: Some(documents.len().to_string()), start: marker.start, value });
                documents.push(data);
            }
            (Event::StreamEnd, _) => break,
            _ => {}
        }
    }
    Ok((Data::of_documents(documents), Node::file(source, members)))
}

/// A scalar without quotes. It equals one with quotes only if every version of YAML takes it for a string.
fn plain(text: String) -> Data {
    let words = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_string = text.starts_with(|first: char| first.is_alphabetic() || first == '/')
        && !words.iter().any(|word| word.eq_ignore_ascii_case(&text));
    if is_string { Data::String(text) } else { Data::Bare(text) }
}

/// The parser's span for a scalar in quotes takes in the comment after it.
fn end_of_quoted(text: &str, quote: u8) -> Option<usize> {
    let mut bytes = text.strip_prefix(char::from(quote))?.bytes().zip(2..).peekable();
    while let Some((byte, end)) = bytes.next() {
        let escapes = if quote == b'"' {
            byte == b'\\'
        } else {
            byte == quote && bytes.peek().is_some_and(|next| next.0 == quote)
        };
        if escapes {
            bytes.next();
        } else if byte == quote {
            return Some(end);
        }
    }
    None
}

type Spanned<'a> = (Event<'a>, Range<usize>);

struct Reader<'a, 'k> {
    source: &'a str,
    keys: &'k [String],
    parser: Parser<'a, StrInput<'a>>,
    /// Where each character starts, unless each is one byte. The parser counts characters.
    offsets: Option<Vec<usize>>,
    anchors: HashSet<&'a str>,
}

impl<'a> Reader<'a, '_> {
    fn offset(&self, characters: usize) -> usize {
        let offset =
            self.offsets.as_ref().map_or(Some(characters), |offsets| offsets.get(characters).copied());
        offset.unwrap_or(usize::MAX).min(self.source.len())
    }

    fn next(&mut self) -> Result<Spanned<'a>, Mistake> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                Ok((event, self.offset(span.start.index())..self.offset(span.end.index())))
            }
            Some(Err(error)) => Err(Mistake::new(self.offset(error.marker().index()), error.info())),
            None => Err(Mistake::new(self.source.len(), "it ends too soon")),
        }
    }

    /// `after` is the end of the colon, dash or marker that the value belongs to.
    fn value(
        &mut self,
        (event, span): Spanned<'a>,
        after: usize,
        depth: usize,
    ) -> Result<Parsed<'a>, Mistake> {
        let text = self.source.get(span.clone()).unwrap_or_default();
        let len = match event {
            Event::Scalar(_, ScalarStyle::SingleQuoted, ..) => end_of_quoted(text, b'\''),
            Event::Scalar(_, ScalarStyle::DoubleQuoted, ..) => end_of_quoted(text, b'"'),
            _ => None,
        };
        let node =
            Node::whole(self.source, span.start..span.start + len.unwrap_or(text.trim_ascii_end().len()));
        let (anchor, tag, (data, node)) = match event {
            Event::Alias(_) => (0, None, (Data::Alias(text.trim_ascii_end().replacen('*', "", 1)), node)),
            // Its span is that of whatever token is near.
            Event::Scalar(text, ScalarStyle::Plain, 0, None) if text.is_empty() => {
                (0, None, (Data::Nothing, Node::whole(self.source, after..after)))
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, tag) => (anchor, tag, (plain(text.into()), node)),
            Event::Scalar(text, _, anchor, tag) => (anchor, tag, (Data::String(text.into()), node)),
            Event::SequenceStart(anchor, tag) => (anchor, tag, self.list(span.clone(), after, depth)?),
            Event::MappingStart(anchor, tag) => (anchor, tag, self.map(span.clone(), after, depth)?),
            _ => return Err(Mistake::new(span.start, "a value is missing")),
        };
        Ok(node.saying(data.labelled(self.label(span, anchor != 0, tag.as_deref())?)))
    }

    /// An anchor that is set twice is refused: a merge could change which of them an alias means.
    fn label(&mut self, span: Range<usize>, has_anchor: bool, tag: Option<&Tag>) -> Result<Label, Mistake> {
        let mut words =
            self.source[span.start..].split(|c: char| c.is_ascii_whitespace() || ",[]{}".contains(c));
        let anchor = has_anchor.then(|| words.find(|word| word.starts_with('&'))).flatten();
        if let Some(anchor) = anchor.filter(|anchor| !self.anchors.insert(anchor)) {
            return Err(Mistake::new(span.start, format!("the anchor `{anchor}` is set twice")));
        }
        Ok(Label { anchor: anchor.map(|anchor| anchor[1..].to_owned()), tag: tag.map(Tag::to_string) })
    }

    fn style(&self, opening: &Range<usize>) -> Style {
        let text = self.source.get(opening.clone()).unwrap_or_default();
        if text.trim_ascii_end().ends_with(['[', '{']) { Style::Flow } else { Style::Block }
    }

    fn list(&mut self, opening: Range<usize>, after: usize, depth: usize) -> Result<Parsed<'a>, Mistake> {
        let (style, depth) = (self.style(&opening), Mistake::check_depth(opening.start, depth)?);
        let (mut list, mut members, mut reached) = (Vec::new(), Vec::new(), after);
        loop {
            let item = match self.next()? {
                (Event::SequenceEnd, closing) => {
                    return Ok((
                        Data::List(list),
                        self.node(style, opening.start..closing.start, after, members),
                    ));
                }
                item => item,
            };
            let dash = (style == Style::Block).then(|| self.indicator('-', reached)).flatten();
            let start = dash.unwrap_or(item.1.start);
            let (data, value) = self.value(item, dash.map_or(start, |dash| dash + 1), depth)?;
            reached = value.span.end;
            members.push(Member { name: data.record_name(self.keys), start, value });
            list.push(data);
        }
    }

    fn map(&mut self, opening: Range<usize>, after: usize, depth: usize) -> Result<Parsed<'a>, Mistake> {
        let (style, depth) = (self.style(&opening), Mistake::check_depth(opening.start, depth)?);
        let (mut map, mut members) = (BTreeMap::new(), Vec::new());
        loop {
            let (name, key) = match self.next()? {
                (Event::MappingEnd, closing) => {
                    return Ok((
                        Data::Map(map),
                        self.node(style, opening.start..closing.start, after, members),
                    ));
                }
                (Event::Scalar(name, _, 0, None), key) => (name.into_owned(), key),
                (_, key) => {
                    return Err(Mistake::new(key.start, "a key is not a plain name, and cannot be merged"));
                }
            };
            let (value, colon) = (self.next()?, self.indicator(':', key.end));
            let (data, value) = self.value(value, colon.map_or(key.end, |colon| colon + 1), depth)?;
            if map.insert(name.clone(), data).is_some() {
                return Err(Mistake::repeated(key.start, &name));
            }
            members.push(Member { name: Some(name), start: key.start, value });
        }
    }

    /// `inner` runs up to the closing bracket, if there is one.
    fn node(&self, style: Style, inner: Range<usize>, after: usize, members: Vec<Member<'a>>) -> Node<'a> {
        match style {
            Style::Flow => Node::collection(self.source, style, inner.start..inner.end + 1, members),
            Style::Block => Node::block(self.source, after, members),
        }
    }

    /// Where `wanted` is, if only spaces, comments, tags and anchors lie between `from` and it.
    fn indicator(&self, wanted: char, mut from: usize) -> Option<usize> {
        loop {
            let rest = self.source.get(from..)?.trim_ascii_start();
            from = self.source.len() - rest.len();
            match rest.chars().next()? {
                '#' => from = end_of_line(self.source, from),
                '&' | '!' => from += rest.find(|c: char| c.is_ascii_whitespace())?,
                found => return (found == wanted).then_some(from),
            }
        }
    }
}
