//! Answering over ssh for a replica that no server holds.
//!
//! A daemon keeps its line open for days. The lock is taken only for each session, so that commands work
//! here meanwhile, and with nobody to watch the folder it is scanned now and then.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use parking_lot::Mutex;

use crate::daemon::claim::hold_soon;
use crate::daemon::standing::News;
use crate::daemon::{Access, claim};
use crate::exchange::{self, Other};
use crate::folder::Progress;
use crate::replica::{Held, Replica};
use crate::session::stream::Stream;
use crate::transport::line::{self, Handle, Line, Opening};
use crate::{Error, Result};

/// The pause between two scans is at least this, and at least `RESTS` times as long as a scan.
const LEAST_PAUSE: Duration = Duration::from_secs(2);
const RESTS: u32 = 50;

/// Serves one session, or a line if that is what the caller wants.
pub fn answer(held: Arc<Held>, caller: Other<'_>, progress: &Progress, stream: Stream) -> Result<()> {
    let replica = held.replica.clone();
    match line::consider(stream, 0).map_err(Error::Disconnected)? {
        Opening::Line(line) => {
            drop(held);
            serve_line(&replica, caller, progress, line)
        }
        Opening::Session(stream) => {
            // A hook before the sync may run `puente` itself.
            let kept = Some(held).filter(|_| replica.hooks().is_ok_and(|hooks| hooks.before.0.is_empty()));
            let hold = || kept.map_or_else(|| hold_soon(&replica, None, progress), Ok);
            exchange::attend(&replica, hold, caller, progress, stream).map(drop)
        }
    }
}

fn serve_line(replica: &Replica, caller: Other<'_>, progress: &Progress, mut line: Line) -> Result<()> {
    // What the last scan found. None runs while a session has this.
    let (told, handle) = (&Mutex::new(None), line.handle.clone());
    let ((open, ended), scans) = (crossbeam_channel::bounded::<()>(0), &progress.part());
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut pause = LEAST_PAUSE;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let (mut told, began) = (told.lock(), Instant::now());
                // The next session reports what is wrong.
                look_for_news(replica, &mut told, &handle, scans).ok();
                pause = LEAST_PAUSE.max(began.elapsed() * RESTS);
            }
        });
        let end = loop {
            let session = line.await_turn().and_then(|_| {
                let _no_scan = told.lock();
                let hold = || hold_soon(&replica.in_place()?, None, progress);
                line.session(|stream| exchange::attend(replica, hold, caller, progress, stream).is_ok()).1
            });
            if let Err(error) = session {
                break error;
            }
        };
        drop(open);
        scans.cancel();
        Err(Error::Disconnected(end))
    })
}

fn look_for_news(
    replica: &Replica,
    told: &mut Option<News>,
    line: &Handle,
    progress: &Progress,
) -> Result<()> {
    let busy = |_: &_| Err(Error::Locked(replica.path().to_owned()));
    let [Access::Held(held)] = claim([&replica.in_place()?], None, busy)? else {
        // A server has started. The caller dials again, and is handed over to it.
        line.cut();
        return Ok(());
    };
    held.folder.work(&replica.rules()?, progress)?.scan(false)?;
    let news = Some(News::of(&held.folder.store.view()?.state));
    if std::mem::replace(told, news.clone()) != news {
        line.ring();
    }
    Ok(())
}
