//! Getting at a replica's store: by taking its lock, or through the server that has it.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Daemon;
use super::control::Control;
use crate::folder::Progress;
use crate::replica::{Held, Lock, Replica};
use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// How long an answer waits for its replica. Whoever has the lock may be waiting for the caller's own, so
/// this must end.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// The replicas that this process holds and does not serve. Its threads share them, as a server's do.
static OPEN: Mutex<Vec<Weak<Held>>> = Mutex::new(Vec::new());

pub enum Access {
    Held(Arc<Held>),
    /// Another process serves it.
    Served(Control),
}

/// Opening a store costs flushes, so it waits until every lock is ours.
enum Claim {
    Locked(Lock),
    Ready(Access),
}

/// Claims all of `replicas` or none, so no lock is held while waiting for another. `within` is the
/// server that this runs in, if any. `on_wait` hears which replica is busy, and can give up by failing.
///
/// This polls, because a lock that it blocked on could pass to a new server and never come free.
pub fn claim<const N: usize>(
    replicas: [&Replica; N],
    within: Option<&Arc<Daemon>>,
    mut on_wait: impl FnMut(&Replica) -> Result<()>,
) -> Result<[Access; N]> {
    // In one order, or two syncs could keep taking each other's second lock.
    let mut order: [usize; N] = std::array::from_fn(|index| index);
    order.sort_by_key(|&index| replicas[index].path());
    let mut pause = FIRST_PAUSE;
    loop {
        let mut claims: [Option<Claim>; N] = [const { None }; N];
        let mut busy = None;
        for index in order {
            claims[index] = try_claim(replicas[index], within)?;
            if claims[index].is_none() {
                busy = Some(replicas[index]);
                break;
            }
        }
        let Some(busy) = busy else {
            let opened = claims.into_iter().flatten().map(|claim| match claim {
                Claim::Locked(lock) => lock.open().map(|held| Access::Held(share(held))),
                Claim::Ready(access) => Ok(access),
            });
            let mut opened = opened.collect::<Result<Vec<_>>>()?.into_iter();
            return Ok(replicas.map(|_| opened.next().expect("each replica was claimed")));
        };
        drop(claims);
        on_wait(busy)?;
        thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Claims a replica for a session whose caller is waiting.
pub(super) fn hold_soon(
    replica: &Replica,
    within: Option<&Arc<Daemon>>,
    progress: &Progress,
) -> Result<Arc<Held>> {
    let (locked, deadline) = (|| Error::Locked(replica.path().into()), Instant::now() + ANSWER_PATIENCE);
    match claim(
        [replica],
        within,
        |_| if Instant::now() < deadline { progress.check() } else { Err(locked()) },
    )? {
        [Access::Held(held)] => Ok(held),
        [Access::Served(_)] => Err(locked()),
    }
}

fn share(held: Held) -> Arc<Held> {
    let (held, mut open) = (Arc::new(held), OPEN.lock());
    open.retain(|other| other.strong_count() > 0);
    open.push(Arc::downgrade(&held));
    held
}

fn shared(replica: &Replica) -> Option<Arc<Held>> {
    let open = Vec::from_iter(OPEN.lock().iter().filter_map(Weak::upgrade));
    open.into_iter().find(|held| held.replica.path() == replica.path() && held.folder.is_usable())
}

fn try_claim(replica: &Replica, within: Option<&Arc<Daemon>>) -> Result<Option<Claim>> {
    if let Some(daemon) = within
        && let Some(served) = daemon.serving(replica)
    {
        if let Some(held) = served.try_open(daemon)? {
            return Ok(Some(Claim::Ready(Access::Held(held))));
        }
    } else if let Some(held) = shared(replica) {
        return Ok(Some(Claim::Ready(Access::Held(held))));
    } else if let Some(lock) = replica.try_lock()? {
        return Ok(Some(Claim::Locked(lock)));
    }
    Ok(Control::connect(replica)?.map(|control| Claim::Ready(Access::Served(control))))
}
