use std::io::{Cursor, Write};

use crossbeam_channel::{Receiver, Sender};
use proptest::prelude::*;

use super::*;
use crate::dag::samples::{log, noise, seeded};
use crate::session::stream::Capacity;

const SLOW: Capacity = Capacity::BytesPerSecond(10_000_000);
const FAST: Capacity = Capacity::BytesPerSecond(100_000_000);

struct Link {
    wire: Sender<Vec<u8>>,
    /// Reported in turn, one for each write.
    capacities: VecDeque<Capacity>,
}

impl Sink for Link {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.capacities.rotate_left(1);
        self.wire.send(bytes).map_err(|_| io::Error::new(ErrorKind::ConnectionReset, "the peer left"))
    }

    fn capacity(&self) -> Capacity {
        self.capacities[0]
    }
}

fn link(capacities: &[Capacity]) -> (FrameWriter, Receiver<Vec<u8>>) {
    let (wire, far_end) = crossbeam_channel::unbounded();
    (FrameWriter::new(Box::new(Link { wire, capacities: capacities.to_vec().into() })), far_end)
}

fn write_all(capacities: &[Capacity], frames: &[Vec<u8>]) -> Vec<u8> {
    let (writer, wire) = link(capacities);
    frames.iter().for_each(|frame| writer.send(frame.clone()).unwrap());
    writer.finish().unwrap();
    let bytes = wire.iter().collect::<Vec<_>>().concat();
    assert_eq!(writer.bytes_sent(), bytes.len() as u64);
    bytes
}

fn read_all(bytes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let mut reader = FrameReader::new(Box::new(Cursor::new(bytes.to_vec())));
    let frames = std::iter::from_fn(|| reader.receive().transpose()).collect::<io::Result<_>>()?;
    assert_eq!(reader.bytes_received().load(Relaxed), bytes.len() as u64);
    Ok(frames)
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn frames_arrive_whole_and_in_order_however_the_link_changes(
        frames in prop::collection::vec(
            (any::<bool>(), prop_oneof![0..99usize, 0..5000usize, 0..300_000usize]),
            0..10,
        ),
        capacities in prop::collection::vec(
            prop::sample::select(&[SLOW, Capacity::Unknown, Capacity::Unlimited, FAST]),
            1..5,
        ),
    ) {
        let fill = |(is_text, len)| if is_text { log(1, len) } else { noise(1, len) };
        let frames: Vec<_> = frames.into_iter().map(fill).collect();
        prop_assert!(read_all(&write_all(&capacities, &frames)).unwrap() == frames);
    }

    #[test]
    fn a_damaged_stream_never_panics(at in any::<prop::sample::Index>(), byte: u8) {
        let mut bytes = write_all(&[Capacity::Unknown], &[log(1, 3000), log(2, 3000)]);
        *at.get_mut(&mut bytes) = byte;
        _ = read_all(&bytes);
    }
}

#[test]
fn the_longest_frame_passes_and_a_longer_one_is_not_sent() {
    let frames = [vec![7; MAX_FRAME]];
    assert!(read_all(&write_all(&[Capacity::Unknown], &frames)).unwrap() == frames);
    assert_eq!(link(&[SLOW]).0.send(vec![0; MAX_FRAME + 1]).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_frame_is_compressed_against_those_before_it() {
    let once = write_all(&[Capacity::Unknown], &[log(1, 99_000)]).len();
    let twice = write_all(&[Capacity::Unknown], &[log(1, 99_000), log(1, 99_000)]).len();
    assert!(once < 30_000 && twice < once + 100, "{once} {twice}");
}

#[test]
fn a_long_plain_frame_reaches_the_transport_without_a_copy() {
    for (capacity, frame) in [(Capacity::Unlimited, log(1, 1 << 18)), (SLOW, noise(1, 1 << 18))] {
        let ((writer, wire), address) = (link(&[capacity]), frame.as_ptr());
        writer.send(frame).unwrap();
        assert!(wire.iter().nth(1).is_some_and(|bytes| bytes.as_ptr() == address));
    }
}

#[test]
fn a_short_session_starts_no_thread() {
    let (writer, wire) = link(&[SLOW]);
    writer.send(b"hello".to_vec()).unwrap();
    assert_eq!(wire.try_recv().unwrap(), b"\0\0\0\x05hello");
    assert_eq!(Arc::strong_count(&writer.0), 1);
    writer.finish().unwrap();
    assert!(wire.recv().is_err() && writer.send(Vec::new()).is_err());
}

#[test]
fn a_frame_does_not_wait_for_the_next() {
    let (writer, wire) = link(&[SLOW]);
    let (source, mut pipe) = io::pipe().unwrap();
    thread::spawn(move || wire.iter().try_for_each(|bytes| pipe.write_all(&bytes)));
    let mut reader = FrameReader::new(Box::new(source));
    for frame in [log(1, 9), log(2, 9000), Vec::new(), log(3, 200), log(4, 1 << 18), noise(5, 99_000)] {
        writer.send(frame.clone()).unwrap();
        assert!(reader.receive().unwrap() == Some(frame));
    }
    drop(writer);
    assert_eq!(reader.receive().unwrap(), None);
}

#[test]
fn the_frames_of_each_thread_keep_their_order() {
    let (writer, wire) = link(&[Capacity::Unknown]);
    let writer = &writer;
    thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || (0..200).for_each(|n| writer.send([thread, n].repeat(5000)).unwrap()));
        }
    });
    writer.finish().unwrap();
    let frames = read_all(&wire.iter().collect::<Vec<_>>().concat()).unwrap();
    for thread in 0..4 {
        assert!(frames.iter().filter(|frame| frame[0] == thread).map(|frame| frame[1]).eq(0..200));
    }
}

#[test]
fn a_stalled_link_holds_the_sender_back_until_it_fails() {
    let (wire, far_end) = crossbeam_channel::bounded(0);
    let writer = FrameWriter::new(Box::new(Link { wire, capacities: [Capacity::Unlimited].into() }));
    thread::scope(|scope| {
        let sender = scope.spawn(|| (0..99).take_while(|_| writer.send(vec![1; 1 << 20]).is_ok()).count());
        while writer.0.queue.lock().bytes < MAX_QUEUED {
            thread::yield_now();
        }
        drop(far_end);
        assert!(sender.join().unwrap() <= 3);
    });
    assert_eq!(writer.finish().unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn bad_streams_are_refused_with_a_reason() {
    let good = write_all(&[SLOW], &[log(1, 5000)]);
    let with_header = |coding, len| [&header(coding, len)[..], &good[4..]].concat();
    let zstd = |bytes: &[u8]| [&header(Coding::Starts, 0)[..], &[0, 0, 0, bytes.len() as u8], bytes].concat();
    let cases = [
        (header(Coding::Plain, MAX_FRAME + 1).to_vec(), ErrorKind::InvalidData, "over the limit"),
        (vec![0xc0, 0, 0, 0], ErrorKind::InvalidData, "unknown kind"),
        (with_header(Coding::Continues, 5000), ErrorKind::InvalidData, "never started"),
        (with_header(Coding::Starts, 10), ErrorKind::InvalidData, "longer than"),
        (with_header(Coding::Starts, 5001), ErrorKind::InvalidData, "shorter than"),
        (zstd(b"not zstd at all"), ErrorKind::InvalidData, "damaged"),
        // A zstd header that asks for a window of 16 MiB.
        (zstd(b"\x28\xb5\x2f\xfd\x00\x70\0\0\0"), ErrorKind::InvalidData, "too much memory"),
        (vec![0, 0], ErrorKind::UnexpectedEof, "middle of a frame"),
        (vec![0, 0, 0, 2, 1], ErrorKind::UnexpectedEof, "middle of a frame"),
        (good[..good.len() - 1].to_vec(), ErrorKind::UnexpectedEof, "middle of a frame"),
    ];
    for (bytes, kind, reason) in cases {
        let error = read_all(&bytes).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(reason), "{reason}: {error}");
    }
}
