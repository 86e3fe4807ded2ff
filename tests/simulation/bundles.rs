//! Bundles, which may be lost, or taken any number of times in any order.

use std::rc::Rc;

use puente::bundle::{Carrier, Input, Intake, Opened};
use puente::folder::Progress;
use puente::replica::identity::{Identity, Salt};
use puente::replica::peers::Peer;
use puente::store::Trust;

use crate::exchange::{Offered, done};
use crate::machine::{Machine, Update};
use crate::oracle::{Verdict, require};
use crate::real::Real;
use crate::world::World;

/// Content needs two to get through the hub, and a wrong guess at what a reader holds costs one on each side.
const ROUNDS: usize = 4;

pub struct Bundle<M> {
    writer: usize,
    reader: usize,
    contents: Contents<M>,
}

enum Contents<M> {
    /// The snapshot, and the writer's disk as it was then, unless the bundle had no room for content.
    Modelled(Rc<Offered>, Option<M>),
    Written(Vec<u8>),
}

/// The real code, for a machine that can run it. Both take the writer's seat and the reader's.
pub struct Post<M> {
    write: fn(&M, [usize; 2]) -> Vec<u8>,
    take: fn(&M, [usize; 2], &[u8]),
}

/// A key stays with its seat, so what peers remember of it is wrong once the disk there is replaced.
fn identity(seat: usize) -> Identity {
    Identity::derive(&[seat as u8; 32], &Salt([0; 16]))
}

fn carrying<T>(machine: &Real, seat: usize, job: impl FnOnce(&Carrier<'_>) -> puente::Result<T>) -> T {
    let (identity, progress) = (&identity(seat), Progress::default());
    job(&Carrier { party: machine.party(&progress), identity, read_only: &[], allow_mass_delete: true })
        .unwrap()
}

pub const REAL_POST: Post<Real> = Post {
    write: |machine, [writer, reader]| {
        carrying(machine, writer, |carrier| carrier.create(identity(reader).id(), None, Vec::new(), Ok)).1
    },
    take: |machine, [writer, reader], bytes| {
        carrying(machine, reader, |carrier| {
            let mut intake = Intake::begin(carrier, &[], false)?;
            let bundle = Opened::new(Input::Stream(Box::new(bytes)), carrier.identity)?;
            intake.take(bundle, &Peer::new("peer".into(), identity(writer).id(), None))?;
            intake.finish(&[]).map(drop)
        })
    },
};

impl<M: Machine> World<M> {
    pub fn write_bundle(&mut self, [writer, reader]: [usize; 2], has_room: bool) -> Verdict {
        self.scan(writer)?;
        let contents = match M::POST {
            Some(post) => Contents::Written((post.write)(&self.seats[writer].machine, [writer, reader])),
            None => {
                self.acknowledge_all(writer)?;
                self.tend_if_partial(writer);
                Contents::Modelled(
                    self.offer(writer, false),
                    self.seats[writer].machine.cloned().filter(|_| has_room),
                )
            }
        };
        self.bundles.push(Rc::new(Bundle { writer, reader, contents }));
        self.audit(writer)
    }

    pub fn take_bundle(&mut self, bundle: &Bundle<M>) -> Verdict {
        let seat = bundle.reader;
        // The oracle must see the scan's result before a merge changes it.
        self.scan(seat)?;
        match (&bundle.contents, M::POST) {
            (Contents::Written(bytes), Some(post)) => {
                (post.take)(&self.seats[seat].machine, [bundle.writer, seat], bytes);
                self.follow_real_sync(seat)?;
                self.audit(seat)
            }
            (Contents::Written(_), None) => unreachable!("only the real code writes bytes"),
            (Contents::Modelled(snapshot, disk), _) => {
                self.deliver(seat, snapshot)?;
                if self.seats[seat].machine.books().state.trust == Trust::Adopting {
                    self.scan(seat)?;
                }
                self.seats[seat].machine.apply(disk.as_ref().unwrap_or(&M::new("empty", 0)), None);
                self.tend_if_partial(seat);
                self.audit(seat)?;
                self.acknowledge_all(seat)
            }
        }
    }

    fn acknowledge_all(&mut self, seat: usize) -> Verdict {
        let (ours, done) = (self.offer(seat, false), done(&self.seats[seat].machine.books()));
        self.update(seat, &Update::Conclude([(&ours.offer, &done); 2]))
    }

    fn tend_if_partial(&mut self, seat: usize) {
        if self.is_partial {
            self.seats[seat].machine.tend();
        }
    }

    /// Bundles to and from the first replica must bring every file that sessions could, whatever each side
    /// had come to believe of the other.
    pub fn settle_by_bundles(&mut self) -> Verdict {
        self.sessions.clear();
        for seat in (0..ROUNDS).flat_map(|_| 1..self.seats.len()).collect::<Vec<_>>() {
            for seats in [[seat, 0], [0, seat]] {
                self.write_bundle(seats, true)?;
                let bundle = self.bundles.pop().unwrap();
                self.take_bundle(&bundle)?;
            }
        }
        let files = |world: &Self| Vec::from_iter(world.seats.iter().map(|seat| seat.witness.files.clone()));
        let by_bundles = files(self);
        self.settle()?;
        require!(
            by_bundles == files(self),
            "bundles left something for a session",
            "{by_bundles:?} {:?}",
            files(self)
        );
        Ok(())
    }
}
