//! A stream over the two pipes that ssh, or sshd, is at the other end of.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::{ioctl_fionbio, retry_on_intr};

use super::meter::Meter;
use super::pulse::{self, Beating, Joined};
use crate::session::stream::{Capacity, Sink, Stream};
use crate::transport::error::Ended;

/// The most that Linux gives any user by default. With the usual 64 KiB, ssh and the sender would
/// mostly wait for each other.
const PIPE_BYTES: usize = 1 << 20;

/// The caller's end.
pub fn to_ssh(pipes: [OwnedFd; 2]) -> io::Result<Stream> {
    let stream = open(pipes, None)?;
    Ok(Stream { sink: Box::new(Beating::new(stream.sink, pulse::INTERVAL)?), ..stream })
}

/// The far end. Nothing is read ahead, so the pipes can be handed on between two messages.
pub fn stream(pipes: [OwnedFd; 2]) -> io::Result<Stream> {
    let stream = open(pipes, Some(pulse::SILENCE_LIMIT))?;
    Ok(Stream { source: Box::new(Joined::new(stream.source)), ..stream })
}

fn open([input, output]: [OwnedFd; 2], silence_limit: Option<Duration>) -> io::Result<Stream> {
    let knife = Arc::new(Knife { used: false.into(), event: eventfd(0, EventfdFlags::CLOEXEC)?.into() });
    let end = |pipe: OwnedFd, patience: Option<Duration>| {
        // It may be a socket, or the user's share of pipe memory may be spent.
        rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES).ok();
        ioctl_fionbio(&pipe, true).map(|()| End {
            pipe: pipe.into(),
            patience: patience.and_then(|it| it.try_into().ok()),
            knife: knife.clone(),
        })
    };
    Ok(Stream {
        source: Box::new(end(input, silence_limit)?),
        sink: Box::new(Metered(end(output, None)?, Meter::default())),
        cut: Arc::new(move || {
            knife.used.store(true, Relaxed);
            (&knife.event).write_all(&1u64.to_ne_bytes()).ok();
        }),
        // The visit. What it takes ssh to log in cannot be seen from here.
        handshake_round_trips: 1,
    })
}

/// Closing a pipe would not wake the thread that waits on it.
struct Knife {
    used: AtomicBool,
    event: File,
}

struct End {
    pipe: File,
    patience: Option<Timespec>,
    knife: Arc<Knife>,
}

impl End {
    /// Repeats `call` until the pipe is `ready` for it, or the stream is cut.
    fn when(&self, ready: PollFlags, mut call: impl FnMut(&File) -> io::Result<usize>) -> io::Result<usize> {
        while !self.knife.used.load(Relaxed) {
            match call(&self.pipe) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Err(Ended::Closed.into()),
                done => return done,
            }
            let mut either = [PollFd::new(&self.pipe, ready), PollFd::new(&self.knife.event, PollFlags::IN)];
            if retry_on_intr(|| poll(&mut either, self.patience.as_ref()))? == 0 {
                return Err(io::Error::new(ErrorKind::TimedOut, "the caller has vanished"));
            }
        }
        Err(Ended::Cut.into())
    }
}

impl Read for End {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when(PollFlags::IN, |mut pipe| pipe.read(buffer))
    }
}

struct Metered(End, Meter);

impl Sink for Metered {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let (Self(end, meter), mut rest) = (self, &bytes[..]);
        meter.resume(Instant::now());
        while !rest.is_empty() {
            let write = |mut pipe: &File| pipe.write(rest).inspect_err(|_| meter.full(Instant::now()));
            let written = end.when(PollFlags::OUT, write)?;
            meter.wrote(written, Instant::now());
            rest = &rest[written..];
        }
        Ok(())
    }

    fn note_saving(&mut self, bytes: usize) {
        self.1.saved(bytes);
    }

    fn capacity(&self) -> Capacity {
        self.1.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_gives_up_on_a_caller_that_is_silent_but_has_not_hung_up() {
        let (input, output) = io::pipe().unwrap();
        let mut stream = open([input.into(), output.into()], Some(Duration::from_millis(1))).unwrap();
        stream.sink.send(vec![1]).unwrap();
        assert_eq!(stream.source.read(&mut [0; 2]).unwrap(), 1);
        assert_eq!(stream.source.read(&mut [0; 2]).unwrap_err().kind(), ErrorKind::TimedOut);
    }
}
