//! The threads of a server: one for each session or command.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::folder::Progress;

#[derive(Default)]
pub(super) struct Tasks {
    running: Mutex<Vec<Arc<Progress>>>,
    ended: Condvar,
}

/// Takes a task off the list, also when its thread panics or never starts.
struct Listed(Arc<Tasks>, Arc<Progress>);

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.running.lock().retain(|task| !Arc::ptr_eq(task, &self.1));
        self.0.ended.notify_all();
    }
}

impl Tasks {
    /// Returns the progress that stops it.
    pub fn spawn(self: &Arc<Self>, work: impl FnOnce(&Progress) + Send + 'static) -> Arc<Progress> {
        let progress = Arc::<Progress>::default();
        let listed = Listed(self.clone(), progress.clone());
        self.running.lock().push(listed.1.clone());
        if let Err(error) = thread::Builder::new().name("task".into()).spawn(move || work(&listed.1)) {
            tracing::error!("cannot start a thread: {error}");
        }
        progress
    }

    /// Returns whether all ended in time.
    pub fn stop_all(&self, patience: Duration) -> bool {
        let mut running = self.running.lock();
        running.iter().for_each(|task| task.cancel());
        !self.ended.wait_while_for(&mut running, |running| !running.is_empty(), patience).timed_out()
    }
}
