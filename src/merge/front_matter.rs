//! A YAML header between two lines of dashes, merged by key, above a body that is merged by line.

use super::keyed::{self, Format};
use super::{Refusal, Three, lines};

/// A file with no header has only a body.
#[derive(Clone, Copy, Default, PartialEq)]
struct Page<'a> {
    fences: [&'a [u8]; 2],
    header: &'a [u8],
    body: &'a [u8],
}

impl<'a> Page<'a> {
    fn of(text: &'a [u8]) -> Self {
        Self::with_header(text).unwrap_or(Self { body: text, ..Self::default() })
    }

    fn with_header(text: &'a [u8]) -> Option<Self> {
        let mut lines = text.split_inclusive(|&byte| byte == b'\n');
        let opening = lines.next().filter(|line| line.trim_ascii_end() == b"---")?;
        let mut end = opening.len();
        for line in lines {
            if matches!(line.trim_ascii_end(), b"---" | b"...") {
                let (header, body) = (&text[opening.len()..end], &text[end + line.len()..]);
                return Some(Self { fences: [opening, line], header, body });
            }
            end += line.len();
        }
        None
    }
}

pub fn merge(keys: &[String], texts: Three<&[u8]>) -> Result<Vec<u8>, Refusal> {
    let pages = texts.map(Page::of);
    let fences = pages.map(|page| page.fences).settled().ok_or(Refusal::Overlap(1))?;
    let header = keyed::merge(Format::Yaml, keys, pages.map(|page| page.header))?;
    let above =
        texts.base[..texts.base.len() - pages.base.body.len()].iter().filter(|&&it| it == b'\n').count();
    let body = lines::merge(pages.map(|page| page.body)).map_err(|refusal| match refusal {
        Refusal::Overlap(line) => Refusal::Overlap(above + line),
        other => other,
    })?;
    let merged = [fences[0], &header, fences[1], &body].concat();
    let is_whole = Page::of(&merged) == Page { fences, header: &header, body: &body };
    if is_whole { Ok(merged) } else { Err(Refusal::Unsound("a header and a body")) }
}
