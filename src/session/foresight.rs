//! Learning what a caller wants before its session begins.

use std::io::{self, Cursor, Read};
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::frame::FrameReader;
use super::message::{Message, Purpose};
use super::stream::Stream;
use crate::Result;
use crate::dag::Cbor;
use crate::folder::Progress;

/// An honest caller's first two messages, and a buffer's worth of what follows, fit many times over.
const MOST_BYTES: u64 = 4 << 20;

/// Reads the caller's first two messages, and puts them back. `None` if they open no session, which the
/// session will then put into words.
pub fn foresee(stream: &mut Stream, progress: &Progress) -> Result<Option<Purpose>> {
    let source = mem::replace(&mut stream.source, Box::new(io::empty()));
    let tape = Tape(Arc::new(Mutex::new((Vec::new(), source))));
    let mut frames = FrameReader::new(Box::new(tape.clone().take(MOST_BYTES)));
    let second = progress.unless_cancelled(move || frames.receive().and_then(|_| frames.receive()));
    let second = second.inspect_err(|_| (stream.cut)())?;
    let (heard, source) = &mut *tape.0.lock();
    stream.source =
        Box::new(Cursor::new(mem::take(heard)).chain(mem::replace(source, Box::new(io::empty()))));
    Ok(match second.ok().flatten().map(|frame| Message::decode(&frame)) {
        Some(Ok(Message::Open(open))) => Some(open.purpose),
        _ => None,
    })
}

/// A source, and all that has been read from it.
#[derive(Clone)]
struct Tape(Arc<Mutex<(Vec<u8>, Source)>>);

type Source = Box<dyn Read + Send>;

impl Read for Tape {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (heard, source) = &mut *self.0.lock();
        source.read(buffer).inspect(|&read| heard.extend(&buffer[..read]))
    }
}
