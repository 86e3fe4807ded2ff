//! The threads of one session. A reader sorts what arrives, a provider answers the peer, and the
//! session's own thread drives. Each side's requests and answers flow at the same time.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use crossbeam_channel::{Receiver, RecvTimeoutError, Select, Sender, TryRecvError};
use parking_lot::Mutex;

use super::frame::{FrameReader, FrameWriter};
use super::gather::PartSource;
use super::message::{Done, Failure, Message, Note, Offer, Open, PROTOCOL, Part, Want};
use super::provider::{Task, provide};
use super::stall::{Pulse, Stall, Wait};
use super::stream::{Capacity, Stream};
use crate::dag::cbor::Reader;
use crate::dag::{Cbor, Invalid, printable};
use crate::folder::supply::{Request, Supplier};
use crate::folder::{Folder, Progress};
use crate::{Error, Result};

/// The most that a peer's unanswered requests, or its notes, may add up to. A frame counts as its
/// length and `ITEM_WEIGHT` for each CBOR item in it, and as at least `LEAST_WEIGHT`.
const MAX_WAITING_BYTES: u64 = 64 << 20;
const MAX_NOTE_BYTES: u64 = 256 << 20;
const LEAST_WEIGHT: u64 = 1024;
const ITEM_WEIGHT: usize = 16;
/// Twice the most that an honest message has. It keeps a decoded one to a few dozen MiB.
const MAX_ITEMS: usize = 1 << 20;
/// How much of a peer's own words is repeated.
const MAX_QUOTED: usize = 1024;
const NOTES_PER_MESSAGE: usize = 256;
/// Less than this is across before anyone has read a progress bar.
const WORTH_ANNOUNCING: u64 = 256 << 10;
/// A link that has carried this much without filling up is not just unmeasured.
const PROOF_OF_ROOM: u64 = 16 << 20;
/// How long the peer has to end its stream once we have ended ours, and once we have failed.
const GRACE: Duration = Duration::from_secs(30);
const GRACE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How soon a cancelled session notices.
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub round_trips: u64,
    pub nodes_sent: u64,
    pub nodes_received: u64,
}

enum Answer {
    Part(Part),
    Content(Bytes),
}

/// What the threads share.
pub(super) struct Shared {
    writer: FrameWriter,
    pub nodes_sent: AtomicU64,
    nodes_received: AtomicU64,
    /// The weight of the tasks that the provider has yet to do.
    pub waiting: AtomicU64,
    /// Our requests for content that have no answer yet.
    unanswered: AtomicU64,
    /// What the driver or the apply is waiting for.
    awaited: Mutex<Option<Wait>>,
    /// What the peer last said of its link.
    ample: AtomicBool,
    notes: Mutex<Vec<Note>>,
    /// Why the reader or the provider stopped.
    failure: Mutex<Option<Error>>,
}

impl Shared {
    pub fn send(&self, frame: Vec<u8>) -> Result<()> {
        self.writer.send(frame).map_err(Error::Disconnected)
    }

    pub fn has_ample_link(&self) -> bool {
        self.writer.bytes_sent() > PROOF_OF_ROOM && self.writer.capacity().is_ample()
    }

    fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
    }

    fn has_stalled(&self, stall: &mut Stall, received: u64, folder: &Folder) -> bool {
        let (awaited, bytes) = (*self.awaited.lock(), received + self.writer.bytes_sent());
        // Only a wait for content keeps this process's own work from the folder.
        let in_the_way = || (awaited == Some(Wait::Content) && folder.is_awaited()) || folder.has_queue();
        let overrun = stall.overrun(Instant::now(), awaited, bytes, in_the_way);
        if let Some(waited) = overrun {
            let reason = format!("nothing has moved to or from the peer for {} s", waited.as_secs());
            self.fail(Error::Disconnected(io::Error::new(io::ErrorKind::TimedOut, reason)));
        }
        overrun.is_some()
    }
}

/// The driver's end.
pub struct Connection<'a> {
    shared: &'a Shared,
    control: Receiver<Message>,
    answers: Receiver<Answer>,
    tasks: Sender<Task>,
    local: bool,
    waits: AtomicU64,
}

/// Runs `drive` on a stream, tells the peer if it fails, and ends the stream. The traffic's
/// `round_trips` are those of the handshake.
pub fn run<T>(
    stream: Stream,
    folder: &Folder,
    progress: &Progress,
    drive: impl FnOnce(&Connection<'_>) -> Result<T>,
) -> Result<(T, Traffic)> {
    let Stream { source, sink, cut, handshake_round_trips } = stream;
    let reader = FrameReader::new(source);
    let received = reader.bytes_received();
    let (nodes_sent, nodes_received, waiting, unanswered, ample, notes, failure) = Default::default();
    let shared = &Shared {
        writer: FrameWriter::new(sink),
        nodes_sent,
        nodes_received,
        waiting,
        unanswered,
        awaited: Mutex::new(None),
        ample,
        notes,
        failure,
    };
    if shared.writer.capacity() != Capacity::Unlimited {
        progress.hurry();
    }
    let (to_control, control) = crossbeam_channel::bounded(4);
    let (to_answers, answers) = crossbeam_channel::bounded(2);
    let (tasks, to_do) = crossbeam_channel::unbounded();
    let (deadline, deadlines) = crossbeam_channel::bounded(1);
    let result = std::thread::scope(|scope| {
        let routes =
            Routes { shared, progress, control: to_control, answers: to_answers, tasks: tasks.clone() };
        let reading = scope.spawn(move || routes.read(reader));
        let give_up = deadline.clone();
        let providing = scope.spawn(move || {
            if let Err(error) = provide(shared, folder, progress, to_do) {
                let _ = give_up.send(Instant::now() + GRACE_AFTER_FAILURE);
                shared.fail(tell(shared, error));
                let _ = shared.writer.finish();
            }
        });
        let (mut stall, received) = (Stall::default(), &received);
        let (mut pulse, beats) = (Pulse::new(Instant::now()), tasks.clone());
        let stalled = move || {
            if pulse.is_due(Instant::now(), progress.reading()) {
                let _ = beats.send(Task::Beat);
            }
            shared.has_stalled(&mut stall, received.load(Relaxed), folder)
        };
        scope.spawn(|| watch(progress, deadlines, stalled, &cut));
        let local = handshake_round_trips == 0;
        let connection = Connection { shared, control, answers, tasks, local, waits: 0.into() };
        let result = connection.send(&Message::Hello(PROTOCOL)).and_then(|()| drive(&connection));
        let _ = deadline.send(Instant::now() + if result.is_ok() { GRACE } else { GRACE_AFTER_FAILURE });
        let _ = connection.tasks.send(Task::Stop);
        drop(connection);
        let result = result.map_err(|error| tell(shared, error));
        let _ = shared.writer.finish();
        let _ = (providing.join(), reading.join());
        drop(deadline);
        result
    });
    // A lost connection is the symptom. The other threads may know the cause.
    let cause = |error| progress.check().err().or_else(|| shared.failure.lock().take()).unwrap_or(error);
    let value =
        result.map_err(|error| if matches!(error, Error::Disconnected(_)) { cause(error) } else { error })?;
    let traffic = Traffic {
        bytes_sent: shared.writer.bytes_sent(),
        bytes_received: received.load(Relaxed),
        round_trips: handshake_round_trips,
        nodes_sent: shared.nodes_sent.load(Relaxed),
        nodes_received: shared.nodes_received.load(Relaxed),
    };
    Ok((value, traffic))
}

/// Tells a trusted caller why there can be no session, and lets it hang up first, so that it hears.
pub fn refuse(stream: Stream, progress: &Progress, error: &Error) {
    let Stream { mut source, sink, cut, .. } = stream;
    let (writer, (deadline, deadlines)) = (FrameWriter::new(sink), crossbeam_channel::bounded(1));
    let _ = deadline.send(Instant::now() + GRACE_AFTER_FAILURE);
    let failure = match error {
        Error::Unwelcome(why) => Failure::Refused(why.to_string()),
        other => Failure::Other(other.to_string()),
    };
    for message in [Message::Hello(PROTOCOL), Message::Failed(failure)] {
        let _ = writer.send(message.encode());
    }
    let _ = writer.finish();
    std::thread::scope(|scope| {
        scope.spawn(|| watch(progress, deadlines, || false, &cut));
        let _ = io::copy(&mut source, &mut io::sink());
        drop(deadline);
    });
}

/// Tells the peer why we stop, if it can still hear.
fn tell(shared: &Shared, error: Error) -> Error {
    let failure = match &error {
        Error::Disconnected(_) | Error::PeerFailed(_) | Error::ProtocolVersion { .. } => return error,
        Error::MassDelete { replica, deleted, of } => {
            Failure::MassDelete { replica: replica.clone(), deleted: *deleted, of: *of }
        }
        other => Failure::Other(other.to_string()),
    };
    let _ = shared.send(Message::Failed(failure).encode());
    error
}

/// Cuts the stream when the session is cancelled, stalls, or outstays the deadline for ending.
fn watch(
    progress: &Progress,
    deadlines: Receiver<Instant>,
    mut stalled: impl FnMut() -> bool,
    cut: &Arc<dyn Fn() + Send + Sync>,
) {
    let mut deadline = None;
    while progress.check().is_ok() && !stalled() && deadline.is_none_or(|deadline| Instant::now() < deadline)
    {
        match deadlines.recv_timeout(POLL) {
            Ok(at) => deadline = deadline.or(Some(at)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
    cut();
}

struct Routes<'a> {
    shared: &'a Shared,
    progress: &'a Progress,
    control: Sender<Message>,
    answers: Sender<Answer>,
    tasks: Sender<Task>,
}

impl Routes<'_> {
    fn read(self, mut reader: FrameReader) {
        let shared = self.shared;
        if let Err(error) = self.route(&mut reader) {
            shared.fail(error);
        }
    }

    /// Returns when the stream ends or breaks. Dropping the routes then wakes the driver.
    fn route(&self, reader: &mut FrameReader) -> Result<()> {
        let (mut greeted, mut note_bytes) = (false, 0);
        while let Some(frame) = reader.receive().map_err(broken)? {
            let items = Reader(&frame).count_items(MAX_ITEMS).map_err(Error::Protocol)?;
            let weight = LEAST_WEIGHT.max((frame.len() + ITEM_WEIGHT * items) as u64);
            let mut rest = Reader(&frame);
            let message: Message = rest.get().map_err(Error::Protocol)?;
            let head = frame.len() - rest.0.len();
            if head < frame.len() && message != Message::Answer {
                return Err(Error::protocol("bytes follow a message"));
            }
            if let Message::Offer(Offer { vector, .. }) | Message::Done(Done { vector, .. }) = &message {
                vector.check_size()?;
            }
            // Once the driver has gone, what arrives is dropped, so that the peer is never left blocked.
            match (std::mem::replace(&mut greeted, true), message) {
                (false, Message::Hello(PROTOCOL)) => {}
                (false, Message::Hello(theirs)) => {
                    return Err(Error::ProtocolVersion { theirs, ours: PROTOCOL });
                }
                (false, _) | (true, Message::Hello(_)) => return Err(out_of_turn()),
                (true, Message::Answer) => {
                    drop(self.answers.send(Answer::Content(Bytes::from(frame).slice(head..))))
                }
                (true, Message::Part(part)) => {
                    if let Part::Nodes(nodes) = &part {
                        self.shared.nodes_received.fetch_add(nodes.len() as u64, Relaxed);
                    }
                    drop(self.answers.send(Answer::Part(part)));
                }
                (true, Message::Want(want)) => self.queue(Task::Want(want, weight), weight)?,
                (true, Message::Request(request)) => self.queue(Task::Request(request, weight), weight)?,
                (true, Message::Notes(notes)) => {
                    note_bytes += weight;
                    if note_bytes <= MAX_NOTE_BYTES {
                        self.shared.notes.lock().extend(notes);
                    }
                }
                (true, Message::Expect(bytes)) => self.progress.expect(bytes),
                (true, Message::Ample(ample)) => self.shared.ample.store(ample, Relaxed),
                (true, Message::Failed(failure)) => return Err(failure.into()),
                (true, control @ (Message::Open(_) | Message::Offer(_) | Message::Done(_))) => {
                    if matches!(control, Message::Done(_)) {
                        drop(self.tasks.send(Task::Release));
                    }
                    if self.control.try_send(control).is_err_and(|error| error.is_full()) {
                        return Err(out_of_turn());
                    }
                }
            }
        }
        Ok(())
    }

    fn queue(&self, task: Task, weight: u64) -> Result<()> {
        if self.shared.waiting.fetch_add(weight, Relaxed) > MAX_WAITING_BYTES {
            return Err(Error::protocol("it has too many requests waiting"));
        }
        drop(self.tasks.send(task));
        Ok(())
    }
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData => Error::Protocol(Invalid::new(error.to_string())),
        _ => Error::Disconnected(error),
    }
}

fn out_of_turn() -> Error {
    Error::protocol("a message came out of turn")
}

fn ended() -> Error {
    Error::Disconnected(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer ended the session early"))
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let quoted = |words: String| printable(&words.as_bytes()[..words.len().min(MAX_QUOTED)]);
        match failure {
            Failure::MassDelete { replica, deleted, of } => {
                Self::MassDelete { replica: quoted(replica), deleted, of }
            }
            Failure::Other(reason) => Self::PeerFailed(quoted(reason)),
            Failure::Refused(reason) => Self::Refused(quoted(reason)),
        }
    }
}

impl Connection<'_> {
    pub fn send(&self, message: &Message) -> Result<()> {
        self.shared.send(message.encode())
    }

    pub fn send_notes(&self, notes: impl IntoIterator<Item = Note>) -> Result<()> {
        let notes = Vec::from_iter(notes);
        notes.chunks(NOTES_PER_MESSAGE).try_for_each(|notes| self.send(&Message::Notes(notes.to_vec())))
    }

    /// The notes that came before the last offer or `Done`.
    pub fn take_notes(&self) -> Vec<Note> {
        std::mem::take(&mut self.shared.notes.lock())
    }

    pub(super) fn assign(&self, task: Task) {
        // If the provider has stopped, so has the stream, and the next call says why.
        drop(self.tasks.send(task));
    }

    fn expect<T>(&self, pick: impl FnOnce(Message) -> Option<T>) -> Result<T> {
        // An answer that nobody takes would block the reader, which then could not even see the stream end.
        let mut either = Select::new();
        either.recv(&self.control);
        either.recv(&self.answers);
        loop {
            let unasked = !self.answers.is_empty();
            match self.control.try_recv() {
                Ok(message) => return pick(message).ok_or_else(out_of_turn),
                Err(TryRecvError::Disconnected) => return Err(ended()),
                Err(TryRecvError::Empty) if unasked => return Err(out_of_turn()),
                Err(TryRecvError::Empty) => _ = either.ready(),
            }
        }
    }

    fn awaiting<T>(&self, wait: Wait, receive: impl FnOnce() -> T) -> T {
        *self.shared.awaited.lock() = Some(wait);
        let received = receive();
        *self.shared.awaited.lock() = None;
        received
    }

    pub fn open(&self) -> Result<Open> {
        self.expect(|message| if let Message::Open(open) = message { Some(open) } else { None })
    }

    pub fn offer(&self) -> Result<Offer> {
        self.awaiting(Wait::Offer, || {
            self.expect(|message| if let Message::Offer(offer) = message { Some(offer) } else { None })
        })
    }

    pub fn done(&self) -> Result<Done> {
        self.expect(|message| if let Message::Done(done) = message { Some(done) } else { None })
    }

    /// How many times, since the last call, a request went out with none before it still under way.
    pub fn take_waits(&self) -> u64 {
        self.waits.swap(0, Relaxed)
    }
}

impl PartSource for &Connection<'_> {
    fn want(&mut self, want: Want) -> Result<()> {
        self.waits.fetch_add(1, Relaxed);
        self.send(&Message::Want(want))
    }

    fn part(&mut self) -> Result<Part> {
        match self.answers.recv().map_err(|_| ended())? {
            Answer::Part(part) => Ok(part),
            Answer::Content(_) => Err(out_of_turn()),
        }
    }
}

impl Supplier for Connection<'_> {
    fn ask(&self, request: Request) -> Result<()> {
        if self.shared.unanswered.fetch_add(1, Relaxed) == 0 {
            self.waits.fetch_add(1, Relaxed);
        }
        match &request {
            Request::Pieces { pieces, .. } if pieces.iter().any(|piece| piece.base.is_some()) => {
                self.shared.writer.send_plain(Message::Request(request).encode()).map_err(Error::Disconnected)
            }
            _ => self.send(&Message::Request(request)),
        }
    }

    fn answer(&self) -> Result<Bytes> {
        let answer = self.awaiting(Wait::Content, || self.answers.recv()).map_err(|_| ended())?;
        self.shared.unanswered.fetch_sub(1, Relaxed);
        match answer {
            Answer::Content(bytes) => Ok(bytes),
            Answer::Part(_) => Err(out_of_turn()),
        }
    }

    fn is_local(&self) -> bool {
        self.local
    }

    fn has_ample_link(&self) -> bool {
        self.shared.ample.load(Relaxed)
    }

    fn announce(&self, bytes: u64) -> Result<()> {
        if bytes < WORTH_ANNOUNCING { Ok(()) } else { self.send(&Message::Expect(bytes)) }
    }
}
