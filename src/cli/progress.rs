//! The progress bar. It reads counters a few times a second, so the work never waits for a terminal.

use std::fs::File;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use super::text::{count, size};
use crate::folder::{Phase, Progress, Reading};

/// Work that ends within one tick shows no bar at all.
const TICK: Duration = Duration::from_millis(120);
const OPEN_ENDED: &str = "{spinner} {prefix}  {wide_msg}";
const MEASURED: &str =
    "{prefix} [{wide_bar}] {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";

/// Draws `progress` while `work` runs, and leaves the line empty. It pauses while `keyboard` is held.
pub fn show<T>(
    terminal: Arc<File>,
    keyboard: &Mutex<()>,
    progress: &Progress,
    work: impl FnOnce() -> T,
) -> T {
    let (working, ended) = crossbeam_channel::bounded::<()>(0);
    thread::scope(|scope| {
        scope.spawn(move || {
            let terminal = Box::new(console::Term::read_write_pair(terminal.clone(), terminal));
            let bar =
                ProgressBar::with_draw_target(None, ProgressDrawTarget::term_like_with_hz(terminal, 10));
            let mut last = None;
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let reading = progress.reading();
                if !keyboard.is_locked() {
                    draw(&bar, last.replace(reading), reading);
                } else if last.take().is_some() {
                    bar.finish_and_clear();
                }
            }
            if last.is_some() {
                bar.finish_and_clear();
            }
        });
        let _until_it_returns = working;
        work()
    })
}

fn draw(bar: &ProgressBar, last: Option<Reading>, now: Reading) {
    let look = |reading: Reading| (reading.phase, reading.total_bytes > 0);
    if last.map(look) != Some(look(now)) {
        let template = if now.total_bytes > 0 { MEASURED } else { OPEN_ENDED };
        let style = ProgressStyle::with_template(template).expect("both templates are well formed");
        bar.set_style(style.progress_chars("=> ").tick_chars("-\\|/ "));
        bar.set_prefix(match now.phase {
            Phase::Scanning => "Scanning",
            Phase::Comparing => "Comparing",
            Phase::Transferring => "Transferring",
            Phase::Verifying => "Verifying",
        });
        // The rate of the last phase says nothing about this one.
        bar.reset();
    }
    bar.update(|state| {
        state.set_len(now.total_bytes.max(now.bytes));
        state.set_pos(now.bytes);
    });
    let files = (now.files > 0).then(|| count(now.files, "file"));
    let bytes = (now.bytes > 0).then(|| format!("{}, {}/s", size(now.bytes), size(bar.per_sec() as u64)));
    bar.set_message(files.into_iter().chain(bytes).collect::<Vec<_>>().join(", "));
}
