//! A line: one stream that stays open, and carries any number of sessions in turn.
//!
//! Between sessions either side may ring, and the other rings back. Rings that cross answer each other,
//! so two sides that want a session at once get one. `docs/protocol.md` has the bytes.

use std::collections::VecDeque;
use std::io::{self, Cursor, ErrorKind, Read};
use std::mem;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::dag::Cbor;
use crate::session::frame::FrameReader;
use crate::session::message::Message;
use crate::session::stream::{Capacity, Sink, Stream};
use crate::{Error, Result};

/// No session starts with these bytes, since no frame has both top bits set.
const MAGIC: [u8; 4] = *b"\xffln1";
/// Up to this many bytes are copied behind their length, to leave in one packet.
const SMALL_PIECE: usize = 16 << 10;

type Source = Box<dyn Read + Send>;

/// What the first bytes of a stream show it to be.
pub enum Opening {
    Line(Line),
    /// With those bytes still to be read.
    Session(Stream),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ring {
    /// For a sync that nobody waits for, or in answer.
    Plain = 1,
    /// For a command on this side, which will be the caller.
    Command = 2,
}

/// This side's part in the next session.
pub enum Turn {
    Call,
    /// `attended` if a command on the other side waits for it.
    Answer {
        attended: bool,
    },
    /// A command here waits for the stream.
    Lend(Sender<Stream>),
}

/// Dropping it cuts the stream.
pub struct Line {
    source: Source,
    pub handle: Arc<Handle>,
}

/// What other threads may do with a line.
pub struct Handle {
    /// Whether this side opened it.
    pub dialed: bool,
    /// Tells one run of the peer's daemon from another. Zero if the peer is no watching daemon.
    pub their_run: u64,
    idle: Mutex<Idle>,
    cut: Arc<dyn Fn() + Send + Sync>,
}

struct Idle {
    /// `None` while a session has it.
    sink: Option<Box<dyn Sink>>,
    rung: Option<Ring>,
    /// `None` once the line has ended.
    borrowers: Option<VecDeque<Sender<Stream>>>,
}

/// Asks for a line.
pub fn propose(mut stream: Stream, run: u64) -> Result<Line> {
    let opening = stream.sink.send(greeting(run)).and_then(|()| hear_greeting(stream, true));
    match opening.map_err(Error::Disconnected)? {
        Opening::Line(line) => Ok(line),
        Opening::Session(refusal) => Err(hear_refusal(refusal)),
    }
}

/// A peer that cannot have a line says why as it would in a session: after its hello.
fn hear_refusal(stream: Stream) -> Error {
    let mut frames = FrameReader::new(stream.source);
    let second = frames.receive().and_then(|_| frames.receive()).ok().flatten();
    match second.filter(|frame| frame.len() <= SMALL_PIECE).map(|frame| Message::decode(&frame)) {
        Some(Ok(Message::Failed(failure))) => failure.into(),
        _ => Error::protocol("it does not answer the call for a standing connection"),
    }
}

/// Finds out what a caller wants, and agrees to a line.
pub fn consider(stream: Stream, run: u64) -> io::Result<Opening> {
    let opening = hear_greeting(stream, false)?;
    if let Opening::Line(line) = &opening {
        line.handle.idle.lock().sink.iter_mut().try_for_each(|sink| sink.send(greeting(run)))?;
    }
    Ok(opening)
}

fn greeting(run: u64) -> Vec<u8> {
    [&MAGIC[..], &run.to_be_bytes()].concat()
}

fn hear_greeting(mut stream: Stream, dialed: bool) -> io::Result<Opening> {
    let first = read_array(&mut stream.source)?;
    if first != MAGIC {
        return Ok(Opening::Session(Stream {
            source: Box::new(Cursor::new(first).chain(stream.source)),
            ..stream
        }));
    }
    let their_run = u64::from_be_bytes(read_array(&mut stream.source)?);
    let idle = Mutex::new(Idle { sink: Some(stream.sink), rung: None, borrowers: Some(VecDeque::new()) });
    let handle = Arc::new(Handle { dialed, their_run, idle, cut: stream.cut });
    Ok(Opening::Line(Line { source: stream.source, handle }))
}

fn read_array<const N: usize>(source: &mut Source) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    source.read_exact(&mut bytes).map(|()| bytes).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof if error.get_ref().is_none() => hung_up(),
        _ => error,
    })
}

fn hung_up() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the peer closed the connection")
}

impl Idle {
    /// Does nothing during a session, or if one is asked for already.
    fn ring(&mut self) -> io::Result<()> {
        let (Some(sink), None) = (&mut self.sink, self.rung) else { return Ok(()) };
        let is_wanted = self.borrowers.as_ref().is_some_and(|waiting| !waiting.is_empty());
        let ring = self.rung.insert(if is_wanted { Ring::Command } else { Ring::Plain });
        sink.send(vec![*ring as u8])
    }
}

impl Handle {
    /// Asks for a sync. If the stream has failed, so does the wait for the next turn.
    pub fn ring(&self) {
        self.idle.lock().ring().ok();
    }

    /// Asks for a session of the caller's own. Its stream comes, unless the line ends first.
    pub fn borrow(&self) -> Receiver<Stream> {
        let ((lend, lent), mut idle) = (crossbeam_channel::bounded(1), self.idle.lock());
        idle.borrowers.as_mut().map(|waiting| waiting.push_back(lend)).and_then(|()| idle.ring().ok());
        lent
    }

    pub fn cut(&self) {
        (self.cut)();
    }
}

impl Line {
    /// Waits until both sides have rung. [`Self::session`] must follow.
    pub fn await_turn(&mut self) -> io::Result<Turn> {
        let mut idle = self.handle.idle.lock();
        if idle.borrowers.iter().flatten().next().is_some() {
            idle.ring()?;
        }
        drop(idle);
        let attended = match read_array(&mut self.source)? {
            [ring] if ring == Ring::Plain as u8 => false,
            [ring] if ring == Ring::Command as u8 => true,
            _ => return Err(io::Error::new(ErrorKind::InvalidData, "the peer spoke out of turn")),
        };
        let mut idle = self.handle.idle.lock();
        idle.ring()?;
        let commands = idle.rung == Some(Ring::Command);
        // Between equals, the side that dialed calls.
        if !(if commands == attended { self.handle.dialed } else { commands }) {
            return Ok(Turn::Answer { attended });
        }
        let borrower = idle.borrowers.as_mut().filter(|_| commands).and_then(VecDeque::pop_front);
        Ok(borrower.map_or(Turn::Call, Turn::Lend))
    }

    /// Gives `run` the stream of one session, and returns when both of its halves are dropped. Cutting
    /// that stream cuts the line.
    pub fn session<T>(&mut self, run: impl FnOnce(Stream) -> T) -> (T, io::Result<()>) {
        let ((source_home, source), (sink_home, sink)) =
            (crossbeam_channel::bounded(1), crossbeam_channel::bounded(1));
        let pieces = Pieces { source: mem::replace(&mut self.source, Box::new(io::empty())), left: Some(0) };
        let outcome = run(Stream {
            source: Box::new(LentSource { pieces: Some(pieces), home: source_home }),
            sink: Box::new(LentSink { sink: self.handle.idle.lock().sink.take(), home: sink_home }),
            cut: self.handle.cut.clone(),
            handshake_round_trips: 1,
        });
        let recovered = sink.recv().ok().zip(source.recv().ok()).ok_or_else(hung_up);
        let recovered = recovered.and_then(|(sink, mut pieces): (Box<dyn Sink>, Pieces)| {
            // A session that failed has not read to its end.
            io::copy(&mut pieces, &mut io::sink())?;
            let mut idle = self.handle.idle.lock();
            (self.source, idle.sink, idle.rung) = (pieces.source, Some(sink), None);
            Ok(())
        });
        (outcome, recovered)
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.handle.cut();
        let mut idle = self.handle.idle.lock();
        (idle.sink, idle.borrowers) = (None, None);
    }
}

/// One session's bytes, which come in pieces that each follow their length.
struct Pieces {
    source: Source,
    /// What is left of this piece. `None` after the empty one that ends the session.
    left: Option<usize>,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) {
            let len = u32::from_be_bytes(read_array(&mut self.source)?);
            self.left = (len > 0).then_some(len as usize);
        }
        let Some(left) = self.left.as_mut().filter(|_| !buffer.is_empty()) else { return Ok(0) };
        let room = buffer.len().min(*left);
        match self.source.read(&mut buffer[..room])? {
            0 => Err(hung_up()),
            read => {
                *left -= read;
                Ok(read)
            }
        }
    }
}

struct LentSource {
    pieces: Option<Pieces>,
    home: Sender<Pieces>,
}

impl Read for LentSource {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pieces.as_mut().ok_or_else(hung_up)?.read(buffer)
    }
}

impl Drop for LentSource {
    fn drop(&mut self) {
        self.pieces.take().map(|pieces| self.home.send(pieces));
    }
}

struct LentSink {
    sink: Option<Box<dyn Sink>>,
    home: Sender<Box<dyn Sink>>,
}

impl Sink for LentSink {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let sink = self.sink.as_mut().ok_or_else(hung_up)?;
        let len = u32::try_from(bytes.len()).map_err(io::Error::other)?.to_be_bytes();
        match bytes.len() {
            0 => Ok(()),
            1..=SMALL_PIECE => sink.send([&len[..], &bytes].concat()),
            _ => sink.send(len.to_vec()).and_then(|()| sink.send(bytes)),
        }
    }

    fn note_saving(&mut self, bytes: usize) {
        self.sink.iter_mut().for_each(|sink| sink.note_saving(bytes));
    }

    fn capacity(&self) -> Capacity {
        self.sink.as_ref().map_or(Capacity::Unknown, |sink| sink.capacity())
    }
}

impl Drop for LentSink {
    fn drop(&mut self) {
        if let Some(mut sink) = self.sink.take()
            && sink.send(0u32.to_be_bytes().to_vec()).is_ok()
        {
            self.home.send(sink).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::transport::pipe;

    fn lines() -> [Line; 2] {
        let (near, far) = pipe::pair();
        let far = thread::spawn(|| consider(far, 2));
        let near = propose(near, 1).unwrap();
        let Ok(Opening::Line(far)) = far.join().unwrap() else { panic!("it is no line") };
        [near, far]
    }

    /// Takes the next turn on both ends. Each says its name, and reads only as much of the other's.
    fn converse(lines: &mut [Line; 2]) -> [(&'static str, u8); 2] {
        let talk = |line: &mut Line, name: &[u8]| {
            let part = match line.await_turn().unwrap() {
                Turn::Call => "calls",
                Turn::Answer { attended: false } => "answers",
                Turn::Answer { attended: true } => "obeys",
                Turn::Lend(_) => "lends",
            };
            let (heard, kept) = line.session(|mut stream| {
                stream.sink.send(name.to_vec()).unwrap();
                read_array::<1>(&mut stream.source).unwrap()[0]
            });
            kept.map(|()| (part, heard)).unwrap()
        };
        let [near, far] = lines;
        thread::scope(|scope| {
            let far = scope.spawn(|| talk(far, b"far"));
            [talk(near, b"near"), far.join().unwrap()]
        })
    }

    #[test]
    fn rings_that_cross_make_one_session_and_a_command_calls_from_either_end() {
        let mut lines = lines();
        lines.iter().for_each(|line| line.handle.ring());
        assert_eq!(converse(&mut lines), [("calls", b'f'), ("answers", b'n')]);
        let _waiting = lines.each_ref().map(|line| line.handle.borrow());
        assert_eq!(converse(&mut lines), [("lends", b'f'), ("obeys", b'n')]);
        assert_eq!(converse(&mut lines), [("obeys", b'f'), ("lends", b'n')]);
    }
}
