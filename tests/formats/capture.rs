//! Listening in on real sessions.

use std::io::{self, Cursor};
use std::sync::mpsc;

use puente::session::frame::FrameReader;
use puente::session::stream::{Capacity, Sink, Stream};
use puente::transport::pipe;

use crate::rig::{Replica, Role};

struct Tap<F> {
    sink: Box<dyn Sink>,
    hear: F,
}

impl<F: FnMut(&[u8]) + Send> Sink for Tap<F> {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        (self.hear)(&bytes);
        self.sink.send(bytes)
    }

    fn capacity(&self) -> Capacity {
        self.sink.capacity()
    }
}

/// Shows `hear` all that is sent, before it is sent. The stream passes for a remote one, so deltas are used.
pub fn tap(stream: Stream, hear: impl FnMut(&[u8]) + Send + 'static) -> Stream {
    Stream { sink: Box::new(Tap { sink: stream.sink, hear }), handshake_round_trips: 1, ..stream }
}

/// The bytes that `call` sends to `server`, and those that come back.
pub fn transcripts(server: &Replica, call: impl FnOnce(Stream)) -> [Vec<u8>; 2] {
    let [(near, called), (far, answered)] = <[Stream; 2]>::from(pipe::pair()).map(|stream| {
        let (hear, heard) = mpsc::channel();
        (tap(stream, move |bytes| hear.send(bytes.to_vec()).unwrap()), heard)
    });
    std::thread::scope(|scope| {
        scope.spawn(|| server.play(Role::Server, far).unwrap());
        call(near);
    });
    [called, answered].map(|heard| heard.into_iter().flatten().collect())
}

pub fn frames(transcript: Vec<u8>) -> Vec<Vec<u8>> {
    let mut reader = FrameReader::new(Box::new(Cursor::new(transcript)));
    std::iter::from_fn(|| reader.receive().unwrap()).collect()
}
