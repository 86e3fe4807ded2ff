//! Streams that stay on this machine.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::error::Ended;
use crate::session::stream::{Capacity, Sink, Stream};

/// Bytes that may wait in each direction: enough for the writer to work through a time slice of the reader's.
const PIPE_BYTES: usize = 2 << 20;

/// Two ends in one process. What is sent changes hands, and is copied only by `read`.
pub fn pair() -> (Stream, Stream) {
    let pipes: [Arc<Pipe>; 2] = Default::default();
    let both = pipes.clone();
    let cut = Arc::new(move || both.iter().for_each(|pipe| pipe.change(|state| state.cut = true)));
    let end = |from: usize, to: usize| Stream {
        source: Box::new(Outlet { pipe: pipes[from].clone(), current: Cursor::default() }),
        sink: Box::new(Inlet(pipes[to].clone())),
        cut: cut.clone(),
        handshake_round_trips: 0,
    };
    (end(0, 1), end(1, 0))
}

#[derive(Default)]
struct Pipe {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Vec<u8>>,
    queued_bytes: usize,
    /// One of the two ends was dropped.
    closed: bool,
    cut: bool,
}

impl Pipe {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    /// Waits until `ready` or the end, and then runs `act` unless the pipe is cut.
    fn when<T>(&self, ready: impl Fn(&State) -> bool, act: impl FnOnce(&mut State) -> T) -> io::Result<T> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !(ready(state) || state.closed || state.cut));
        if state.cut {
            return Err(Ended::Cut.into());
        }
        let outcome = act(&mut state);
        drop(state);
        self.changed.notify_all();
        Ok(outcome)
    }
}

struct Inlet(Arc<Pipe>);

impl Sink for Inlet {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.0.when(
            |state| state.queued_bytes < PIPE_BYTES,
            |state| {
                if state.closed {
                    return Err(Ended::Closed.into());
                }
                if !bytes.is_empty() {
                    state.queued_bytes += bytes.capacity();
                    state.queue.push_back(bytes);
                }
                Ok(())
            },
        )?
    }

    fn capacity(&self) -> Capacity {
        Capacity::Unlimited
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.0.change(|state| state.closed = true);
    }
}

struct Outlet {
    pipe: Arc<Pipe>,
    current: Cursor<Vec<u8>>,
}

impl Read for Outlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 && !buffer.is_empty() {
            let next = self.pipe.when(
                |state| !state.queue.is_empty(),
                |state| state.queue.pop_front().inspect(|bytes| state.queued_bytes -= bytes.capacity()),
            )?;
            self.current = Cursor::new(next.unwrap_or_default());
        }
        self.current.read(buffer)
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.pipe.change(|state| state.closed = true);
    }
}

pub fn from_unix(socket: UnixStream) -> Stream {
    let socket = Arc::new(socket);
    Stream {
        source: Box::new(UnixHalf(socket.clone(), Shutdown::Read)),
        sink: Box::new(UnixHalf(socket.clone(), Shutdown::Write)),
        cut: Arc::new(move || drop(socket.shutdown(Shutdown::Both))),
        handshake_round_trips: 0,
    }
}

/// A socket, and the direction that ends when this is dropped.
struct UnixHalf(Arc<UnixStream>, Shutdown);

impl Read for UnixHalf {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Sink for UnixHalf {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        (&*self.0).write_all(&bytes)
    }

    fn capacity(&self) -> Capacity {
        Capacity::Unlimited
    }
}

impl Drop for UnixHalf {
    fn drop(&mut self) {
        self.0.shutdown(self.1).ok();
    }
}
