//! A peer that says whatever it is told to.

use std::collections::HashMap;

use puente::causal::Vector;
use puente::dag::Cbor;
use puente::dag::cbor::Reader;
use puente::folder::supply::Request;
use puente::ledger::{Node, Position};
use puente::session::frame::FrameReader;
use puente::session::message::{Done, Message, Offer, Open, PROTOCOL, Part, Purpose, Root};
use puente::session::stream::{Sink, Stream};

use super::Role;
use super::forgery::{DOT, Forgery};

pub const SYNC: Message = Message::Open(Open::plain(Purpose::Sync));

pub struct Mock {
    sink: Box<dyn Sink>,
    reader: FrameReader,
}

impl Mock {
    pub fn new(stream: Stream) -> Self {
        Self { sink: stream.sink, reader: FrameReader::new(stream.source) }
    }

    /// Begins a sync with a replica that plays `role`.
    pub fn greeting(role: Role, stream: Stream) -> Self {
        let mut mock = Self::new(stream);
        mock.send(Message::Hello(PROTOCOL));
        if role == Role::Server {
            mock.send(SYNC);
        }
        mock
    }

    /// Like the other ways to send, returns whether the replica is still reading.
    pub fn send_bytes(&mut self, bytes: Vec<u8>) -> bool {
        self.sink.send(bytes).is_ok()
    }

    pub fn send_frame(&mut self, frame: &[u8]) -> bool {
        self.send_bytes([&(frame.len() as u32).to_be_bytes(), frame].concat())
    }

    pub fn send(&mut self, message: Message) -> bool {
        self.send_frame(&message.encode())
    }

    /// The next message and the bytes that follow it, unless the stream has ended.
    pub fn receive(&mut self) -> Option<(Message, Vec<u8>)> {
        let frame = self.reader.receive().ok()??;
        let mut rest = Reader(&frame);
        Some((rest.get().unwrap(), rest.0.to_vec()))
    }

    pub fn receive_until<T>(&mut self, pick: impl Fn(Message, Vec<u8>) -> Option<T>) -> T {
        std::iter::from_fn(|| self.receive()).find_map(|(message, rest)| pick(message, rest)).unwrap()
    }

    pub fn their_offer(&mut self) -> Offer {
        self.receive_until(|message, _| if let Message::Offer(offer) = message { Some(offer) } else { None })
    }

    /// Stays until the replica ends the session, so that its error is its own.
    pub fn listen(&mut self) {
        while self.receive().is_some() {}
    }

    /// Ends its stream, and listens.
    pub fn hang_up(self) {
        let Self { sink, mut reader } = self;
        drop(sink);
        while let Ok(Some(_)) = reader.receive() {}
    }

    /// Follows the protocol to the end of the session, with `forgery` as its ledger.
    pub fn serve(&mut self, forgery: &Forgery) {
        let mut linked = HashMap::from([(Position::ROOT, forgery.root)]);
        while let Some((message, _)) = self.receive() {
            match message {
                Message::Offer(_) => self.push(forgery),
                Message::Want(want) => {
                    let mut nodes = Vec::new();
                    for (at, _) in want.nodes {
                        let Some(bytes) = linked.get(&at).and_then(|hash| forgery.nodes.get(hash)) else {
                            continue;
                        };
                        for node in Node::decode(bytes).iter().filter(|_| at.can_split()) {
                            linked.extend(node.links(&at).map(|(below, link)| (below, link.state)));
                        }
                        nodes.push((at, bytes.clone()));
                    }
                    self.send_part(Part::Nodes(nodes));
                }
                Message::Request(Request::Pieces { pieces, .. }) => self.answer(pieces.len(), forgery),
                Message::Request(Request::Lists { lists, .. }) => self.answer(lists.len(), forgery),
                Message::Done(done) => {
                    _ = self.send(Message::Done(Done { stale: false, posts: Vec::new(), ..done }))
                }
                _ => {}
            }
        }
    }

    /// Offers `forgery`, with its commits.
    pub fn push(&mut self, forgery: &Forgery) {
        self.send(Message::Offer(offer(forgery)));
        self.send_part(Part::Commits(forgery.commits.clone()));
    }

    /// Sends a run of one part.
    pub fn send_part(&mut self, part: Part) {
        self.send(Message::Part(part));
        self.send(Message::Part(Part::End));
    }

    fn answer(&mut self, parts: usize, forgery: &Forgery) {
        let part = [&(forgery.content.len() as u32).to_le_bytes(), &forgery.content[..]].concat();
        self.send_frame(&[Message::Answer.encode(), part.repeat(parts)].concat());
    }
}

/// It takes nothing, so the replica pushes nothing.
pub fn offer(forgery: &Forgery) -> Offer {
    Offer {
        writer: DOT.writer,
        name: "mock".into(),
        root: Some(Root { state: forgery.root, content: forgery.root }),
        vector: Vector(forgery.commits.iter().map(|commit| commit.dot).collect()),
        gossip: Default::default(),
        topics: Default::default(),
        met: false,
        settled: true,
        takes: false,
        scanning: false,
    }
}
