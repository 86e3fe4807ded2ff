//! How a text was saved: its byte order mark, its line ends, and whether its last line has one.
//!
//! Drivers see none of these. Each is merged as a setting of the whole file, and put back on the result.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter};

use super::{Refusal, Three};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mark {
    /// The bytes are taken as they are, whatever their encoding.
    None,
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Mark {
    fn bytes(self) -> &'static [u8] {
        match self {
            Self::None => b"",
            Self::Utf8 => b"\xef\xbb\xbf",
            Self::Utf16Le => b"\xff\xfe",
            Self::Utf16Be => b"\xfe\xff",
        }
    }

    fn of(file: &[u8]) -> Self {
        let mut marks = [Self::Utf8, Self::Utf16Le, Self::Utf16Be].into_iter();
        marks.find(|mark| file.starts_with(mark.bytes())).unwrap_or(Self::None)
    }

    fn decode(self, body: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
        let from_utf16 = |unit: fn([u8; 2]) -> u16| {
            let (units, []) = body.as_chunks() else { return None };
            String::from_utf16(&units.iter().copied().map(unit).collect::<Vec<_>>())
                .ok()
                .map(String::into_bytes)
        };
        let text = match self {
            Self::None | Self::Utf8 => Some(Cow::from(body)),
            Self::Utf16Le => from_utf16(u16::from_le_bytes).map(Cow::from),
            Self::Utf16Be => from_utf16(u16::from_be_bytes).map(Cow::from),
        };
        text.filter(|text| memchr(0, text).is_none()).ok_or(Refusal::Binary)
    }

    fn encode(self, text: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        let unit = match self {
            Self::None => return Ok(text),
            Self::Utf8 => return Ok([self.bytes(), &text].concat()),
            Self::Utf16Le => u16::to_le_bytes,
            Self::Utf16Be => u16::to_be_bytes,
        };
        let units = str::from_utf8(&text).map_err(|_| Refusal::Encodings)?.encode_utf16();
        Ok(self.bytes().iter().copied().chain(units.flat_map(unit)).collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LineEnd {
    Lf,
    CrLf,
    Cr,
    Mixed,
}

impl LineEnd {
    /// `None` if no line ends.
    fn of(text: &[u8]) -> Option<Self> {
        let (feeds, returns) = (memchr_iter(b'\n', text).count(), memchr_iter(b'\r', text).count());
        let pairs = memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) == Some(&b'\n')).count();
        Some(match (feeds, returns) {
            (0, 0) => return None,
            (0, _) => Self::Cr,
            (_, 0) => Self::Lf,
            _ if pairs == feeds && pairs == returns => Self::CrLf,
            _ => Self::Mixed,
        })
    }

    fn turn_into_lf(self, text: &mut Cow<'_, [u8]>) {
        match self {
            Self::CrLf => text.to_mut().retain(|&byte| byte != b'\r'),
            Self::Cr => *text = Self::replace(text, b'\r', b"\n").into(),
            Self::Lf | Self::Mixed => {}
        }
    }

    fn replace(text: &[u8], old: u8, new: &[u8]) -> Vec<u8> {
        text.split(|&byte| byte == old).collect::<Vec<_>>().join(new)
    }
}

pub struct Form {
    mark: Mark,
    line_end: LineEnd,
    last_line_ends: bool,
}

type Texts<'a> = Three<Cow<'a, [u8]>>;

impl Form {
    /// The form that the result is to have, and the files as whole lines that end in LF.
    pub fn take_off(files: Three<&[u8]>) -> Result<(Self, Texts<'_>), Refusal> {
        let texts = files.try_map(text_of)?;
        let mark = files.map(Mark::of).settled().ok_or(Refusal::Encodings)?;
        let ends = texts.as_ref().map(|text| LineEnd::of(text));
        // Where one file mixes them, each line keeps its own.
        let uniform = ends.all().all(|end| end != Some(LineEnd::Mixed));
        let line_end = agreed(ends).filter(|_| uniform).unwrap_or(LineEnd::Mixed);
        let texts = texts.map(|mut text| {
            if let Some(end) = LineEnd::of(&text).filter(|_| line_end != LineEnd::Mixed) {
                end.turn_into_lf(&mut text);
            }
            text
        });
        let last_line_ends = agreed(texts.as_ref().map(|text| text.last().map(|&last| last == b'\n')));
        let texts = texts.map(|mut text| {
            if text.last().is_some_and(|&last| last != b'\n') {
                text.to_mut().push(b'\n');
            }
            text
        });
        Ok((Self { mark, line_end, last_line_ends: last_line_ends.unwrap_or(true) }, texts))
    }

    pub fn put_on(&self, mut text: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        // An empty last line would go with its end, and half of a CRLF must not stay.
        if !self.last_line_ends && !text.ends_with(b"\n\n") && !text.ends_with(b"\r\n") {
            text.pop_if(|last| *last == b'\n');
        }
        self.mark.encode(match self.line_end {
            LineEnd::CrLf => LineEnd::replace(&text, b'\n', b"\r\n"),
            LineEnd::Cr => LineEnd::replace(&text, b'\n', b"\r"),
            LineEnd::Lf | LineEnd::Mixed => text,
        })
    }
}

/// A file without its byte order mark, and as UTF-8 if that said UTF-16.
pub fn text_of(file: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
    let mark = Mark::of(file);
    mark.decode(&file[mark.bytes().len()..])
}

/// The outcome for something that a short file may say nothing about.
fn agreed<T: Copy + PartialEq>(said: Three<Option<T>>) -> Option<T> {
    said.map(|it| it.or(said.base)).settled().flatten()
}

/// Refuses a result in which one side's UTF-8 has met the other's older encoding.
pub fn check_one_encoding(texts: Three<&[u8]>, merged: &[u8]) -> Result<(), Refusal> {
    let is_utf8 = |text: &[u8]| !text.is_ascii() && str::from_utf8(text).is_ok();
    let mixed = str::from_utf8(merged).is_err() && (is_utf8(texts.ours) || is_utf8(texts.theirs));
    if mixed { Err(Refusal::Encodings) } else { Ok(()) }
}
