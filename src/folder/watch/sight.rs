//! One scan's dealings with the watch: where to look, and watching what it meets.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Once;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::focus::{Depth, Focus};
use super::heard::Heard;
use super::{Shared, Watch};
use crate::Result;
use crate::dag::{Name, RelPath};
use crate::folder::checkout::LARGE_FILE;
use crate::folder::spot::Area;
use crate::folder::sys::notify::{WatchId, reports_changes};
use crate::folder::sys::{Dir, Kind, Stat};
use crate::folder::{Cause, Problem, Work, database};
use crate::store::View;

/// Up to this many names, a command scans all rather than ask who has files open: it takes no longer.
const FEW_NAMES: u64 = 2000;
/// Beyond this many files with hard links, their directories are scanned instead.
const MAX_LINKED: usize = 1 << 14;
/// What gives no events is scanned this often, or as seldom as keeps that to a fiftieth of the time.
const POLL: Duration = Duration::from_secs(10);
const POLL_SHARE: u32 = 50;
/// Hard links are often made by the thousand, and one search for their other names serves them all.
const LINK_SEARCH_DELAY: Duration = Duration::from_secs(2);

/// If it is dropped unfinished, all that it was to look at is due again.
pub struct Sight<'a> {
    shared: &'a Shared,
    focus: Focus,
    taken: Vec<(RelPath, Depth)>,
    standing: Vec<Problem>,
    directory_left: bool,
    /// When it began, if it looks at the trees that give no events.
    polling: Option<Instant>,
    /// Files with hard links that were met for the first time, each with its count of names.
    linked: Mutex<Vec<(WatchId, u32)>>,
}

impl Watch {
    /// Someone who waits for a scan is owed every change made before it. One that nobody waits for leaves
    /// out what is still being written.
    pub fn sight(&self, work: &Work<'_>, view: &View, everything: bool) -> Result<Sight<'_>> {
        let (shared, thorough) = (&*self.shared, !work.progress.is_unattended());
        let everything = everything || (thorough && view.state.ledger.tally().entries <= FEW_NAMES);
        let mut focus = Focus::default();
        // Before the events are read: a file that is closed too soon to be found here has one by then.
        let in_use = (thorough && !everything).then(|| self.in_use.lock().since_last_look(&work.folder.path));
        if thorough && !everything {
            add_copies_aside(work, view, &mut focus)?;
        }
        Ok(shared.update(|heard| {
            heard.catch_up(&shared.inotify);
            let now = Instant::now();
            if everything || heard.rules.as_ref() != Some(work.rules) {
                heard.rules = Some(work.rules.clone());
                heard.doubt_everything(now);
            }
            let mut taken = heard.hints.take((!thorough).then_some(now));
            taken.extend(in_use.iter().flatten().filter_map(|file| Some((heard.inside(file)?, Depth::Name))));
            let polling = (thorough || heard.poll.is_some_and(|due| due <= now)).then_some(now);
            if polling.is_some() {
                heard.poll = None;
                heard.directory_left |= !heard.unwatched.is_empty();
                taken.extend(std::mem::take(&mut heard.unwatched).into_iter().map(|it| (it, Depth::Tree)));
            }
            taken.iter().for_each(|(path, depth)| focus.add(path, *depth));
            let standing = add_problems(heard, thorough, &mut focus);
            heard.table.begin_scan();
            let directory_left = std::mem::take(&mut heard.directory_left);
            Sight { shared, focus, taken, standing, directory_left, polling, linked: Mutex::default() }
        }))
    }
}

/// How long to wait before scanning again what gives no events, if that `took` so long.
pub fn poll_interval(took: Duration) -> Duration {
    POLL.max(took * POLL_SHARE)
}

/// Conflict copies that are kept aside are in no watched directory.
fn add_copies_aside(work: &Work<'_>, view: &View, focus: &mut Focus) -> Result<()> {
    if !view.state.all_mounts().any(|mount| work.folder.area(&mount, Area::Conflicts).is_ok()) {
        return Ok(());
    }
    view.tree().visit(&RelPath::ROOT, &|link| link.tally.conflicts > 0, &mut |path, entry| {
        if entry.values().nth(1).is_some() {
            focus.add(&path, Depth::Name);
        }
        Ok(())
    })
}

/// Returns the problems that stand without another look. A file that is in use has events of its own, and
/// to read it for every other change would hold those up.
fn add_problems(heard: &Heard, thorough: bool, focus: &mut Focus) -> Vec<Problem> {
    let mut standing = Vec::new();
    for problem in &heard.problems {
        // Only its journals may show that a database is in use.
        let paths = Vec::from_iter(database::journals_of(&problem.path).chain([problem.path.clone()]));
        let is_cheap = matches!(problem.cause, Cause::Unreadable(_) | Cause::Unmounted);
        if thorough || is_cheap || paths.iter().any(|path| focus.covers(path)) {
            paths.iter().for_each(|path| focus.add(path, Depth::Tree));
        } else {
            standing.push(problem.clone());
        }
    }
    standing
}

impl Sight<'_> {
    pub fn focus(&self) -> &Focus {
        &self.focus
    }

    /// Whether a directory that is new may be a recorded one.
    pub fn expects_moves(&self) -> bool {
        self.directory_left || self.is_whole()
    }

    fn is_whole(&self) -> bool {
        self.focus.has_tree(&RelPath::ROOT)
    }

    /// The only names to look at in `dir`, if there is no need to list it.
    pub fn names_in(&self, path: &RelPath, dir: &Dir) -> Option<&BTreeSet<Name>> {
        self.focus.names_in(path).filter(|names| !names.iter().any(|name| has_other_spellings(dir, name)))
    }

    /// Must come before the first look at `dir`. Returns whether it has been watched all along.
    pub fn watch_directory(&self, path: &RelPath, dir: &Dir) -> bool {
        let reports = reports_changes(dir);
        // The lock keeps the first event from being read before its watch is in the table.
        let mut heard = self.shared.heard.lock();
        match reports.then(|| self.shared.inotify.watch_directory(dir).inspect_err(tell_of_limit)) {
            Some(Ok(id)) => !heard.table.insert(path, id, false),
            _ => {
                let known = path.ancestors().any(|above| heard.unwatched.contains(&above));
                heard.give_up(path);
                known
            }
        }
    }

    /// Returns the `stat` of `name`, of which every later change will be heard.
    pub fn stat(&self, path: &RelPath, dir: &Dir, name: &Name) -> io::Result<Stat> {
        let stat = dir.stat(name.as_bytes())?;
        if stat.kind != Kind::File || (stat.links < 2 && stat.print.size <= LARGE_FILE) {
            return Ok(stat);
        }
        let (file, mut heard) = (path.join(name), self.shared.heard.lock());
        heard.hints.measured(&file, stat.print.size);
        // A directory hears only of writes through its own names.
        if stat.links < 2 || !heard.table.has(path) {
            return Ok(stat);
        }
        let has_room = heard.table.files < MAX_LINKED || heard.table.has(&file);
        match has_room
            .then(|| self.shared.inotify.watch_file(dir, name.as_bytes()).inspect_err(tell_of_limit))
        {
            Some(Ok(id)) if heard.table.insert(&file, id, true) => {
                self.linked.lock().push((id, stat.links));
                dir.stat(name.as_bytes())
            }
            Some(Ok(_)) => Ok(stat),
            _ => {
                heard.give_up(path);
                Ok(stat)
            }
        }
    }

    /// Ends a scan that has committed, and adds the `problems` that it did not look at. Returns whether it
    /// met a hard link whose other names only a scan of everything can find.
    pub fn finish(mut self, problems: &mut Vec<Problem>) -> bool {
        problems.append(&mut self.standing);
        problems.sort();
        problems.dedup();
        (self.taken, self.directory_left) = Default::default();
        self.shared.update(|heard| {
            heard.table.sweep(&self.focus).into_iter().for_each(|id| self.shared.inotify.unwatch(id));
            heard.problems.clone_from(problems);
            if heard.poll.is_none() && !heard.unwatched.is_empty() {
                let took = self.polling.map(|began| began.elapsed()).unwrap_or_default();
                heard.poll = Some(Instant::now() + poll_interval(took));
            }
            let is_short = |&(id, links): &(_, u32)| heard.table.paths(id).count() < links as usize;
            let unmet = !self.is_whole() && self.linked.lock().iter().any(is_short);
            if unmet {
                heard.doubt_everything(Instant::now() + LINK_SEARCH_DELAY);
            }
            unmet
        })
    }
}

impl Drop for Sight<'_> {
    fn drop(&mut self) {
        let now = Instant::now();
        self.shared.update(|heard| {
            self.taken.drain(..).for_each(|(path, depth)| heard.hints.add(path, depth, now));
            heard.directory_left |= self.directory_left;
        });
    }
}

/// Where case is folded, an event may spell a name otherwise than its record does.
fn has_other_spellings(dir: &Dir, name: &Name) -> bool {
    let swap = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
    let swapped: Vec<u8> = name.as_bytes().iter().map(swap).collect();
    swapped != name.as_bytes() && dir.stat(&swapped).is_ok()
}

fn tell_of_limit(error: &io::Error) {
    static TOLD: Once = Once::new();
    if error.kind() == ErrorKind::StorageFull {
        TOLD.call_once(|| {
            tracing::warn!(
                "the limit on watches is reached, so some directories are scanned instead; \
                 raise fs.inotify.max_user_watches with sysctl"
            )
        });
    }
}
