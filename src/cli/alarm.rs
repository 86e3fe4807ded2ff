//! Stopping a sync early: when its time is up, or on SIGINT or SIGTERM.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{process, thread};

use crossbeam_channel::RecvTimeoutError;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::low_level::emulate_default_handler;

use super::console::Console;
use super::{Context, Exit, Failure};
use crate::error::Doing;
use crate::folder::Progress;

const POLL: Duration = Duration::from_millis(50);
/// How long stopped work may take to reach a safe point. Ending without it is as safe as a crash.
pub const GRACE: Duration = Duration::from_secs(5);

pub struct Alarm {
    deadline: Option<Instant>,
    /// The signal that came, or zero.
    signal: Arc<AtomicUsize>,
    /// While this is set, a signal ends the process at once.
    fatal: Arc<AtomicBool>,
}

impl Alarm {
    /// In a server the signals are its own, and a client that gets one hangs up instead.
    pub fn set(context: &Context<'_>, timeout: Option<Duration>) -> Result<Self, Failure> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let alarm = Self { deadline, signal: Arc::default(), fatal: Arc::default() };
        for signal in [SIGINT, SIGTERM].into_iter().filter(|_| context.daemon.is_none()) {
            // They act in this order, so only a second signal is fatal.
            flag::register_conditional_default(signal, alarm.fatal.clone())
                .and_then(|_| flag::register(signal, alarm.fatal.clone()))
                .and_then(|_| flag::register_usize(signal, alarm.signal.clone(), signal as usize))
                .doing(|| "listen for signals")?;
        }
        Ok(alarm)
    }

    fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Says why, if it was the deadline that stopped the work.
    pub fn explain(&self, failure: Failure) -> Failure {
        match failure.exit {
            Exit::Incomplete | Exit::Unreachable if self.is_past_deadline() => {
                Failure { message: format!("timed out: {}", failure.message), ..failure }
            }
            _ => failure,
        }
    }

    /// Runs `work` with a part of the command's progress. The deadline cancels that part, and a signal
    /// the whole. The process then ends by the signal, which is how a shell knows to stop its script.
    pub fn guard<T>(&self, context: &Context<'_>, work: impl FnOnce(&Progress) -> T) -> T {
        let (timed, (working, ended)) = (context.progress.part(), crossbeam_channel::bounded::<()>(0));
        let outcome = thread::scope(|scope| {
            scope.spawn(|| {
                let mut signalled = None;
                while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    if self.is_past_deadline() {
                        timed.cancel();
                    }
                    if self.signal.load(SeqCst) != 0 {
                        context.progress.cancel();
                        if signalled.get_or_insert_with(Instant::now).elapsed() > GRACE {
                            self.obey_signal();
                        }
                    }
                }
            });
            let _until_it_returns = working;
            work(&timed)
        });
        context.console.flush();
        self.obey_signal();
        outcome
    }

    /// Ends the process if a signal has come, and otherwise lets the next one end it.
    pub fn obey_signal(&self) {
        self.fatal.store(true, SeqCst);
        if let signal @ 1.. = self.signal.load(SeqCst) {
            emulate_default_handler(signal as i32).ok();
        }
    }

    /// For a command that a server takes over. That keeps the time itself, unless it hangs.
    pub fn outlast_server(&self, console: &Console) {
        let descriptors = console.descriptors().map(|descriptor| descriptor.try_clone_to_owned());
        let (Some(deadline), [Ok(stdin), Ok(stdout), Ok(stderr)]) = (self.deadline, descriptors) else {
            return;
        };
        let console = Console::new([stdin, stdout, stderr], Vec::new());
        thread::spawn(move || {
            thread::sleep(deadline.saturating_duration_since(Instant::now()).saturating_add(2 * GRACE));
            let late =
                Failure::new("timed out, and the `puente serve` that holds this replica has not stopped yet")
                    .hint("its log may say what it is doing")
                    .exit(Exit::Incomplete);
            process::exit(late.report(&console).code().into());
        });
    }
}
