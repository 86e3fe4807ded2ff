//! The paths that events have pointed at, and when each is worth a look. Pure.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::focus::Depth;
use crate::dag::RelPath;
use crate::folder::sys::notify::Change;

/// The steps of one save are over by then, and so is the clock tick that would make a fingerprint doubtful.
pub const SETTLE: Duration = Duration::from_millis(25);
/// How long a new file may stay empty, and an open one unwritten, before it is sent as it is.
const NEW_REST: Duration = Duration::from_millis(250);
const OPEN_REST: Duration = Duration::from_secs(1);
/// Saves that follow each other more closely than this are one run of writing, and only its first few are
/// sent at once. A large file gets as much again as it may take to read.
const RUN_GAP: Duration = Duration::from_millis(100);
const PROMPT_SAVES: u32 = 4;
const READ_BYTES_PER_MS: u64 = 50_000;
const LONGEST_GAP: Duration = Duration::from_secs(30);
/// A file that never rests is sent after this long, and then ever more seldom.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const LAST_PATIENCE: Duration = Duration::from_secs(60);
/// Deletions wait until no more come, so that the guard sees an `rm -r` whole. Each lengthens that rest.
const DELETION_REST: Duration = Duration::from_millis(500);
const REST_PER_DELETION: Duration = Duration::from_millis(250);
const LONGEST_DELETION_REST: Duration = Duration::from_secs(5);
const DELETION_PATIENCE: Duration = Duration::from_secs(60);
/// These bound the memory, to a few MiB.
const MAX_HINTS: usize = 1 << 15;
const MAX_RUNS: usize = 1 << 12;

#[derive(Clone, Copy)]
struct Hint {
    depth: Depth,
    since: Instant,
    /// `None` for a deletion, which waits with all the others.
    due: Option<Instant>,
    /// It has appeared since the last look, so its deletion is no loss.
    is_new: bool,
}

/// The recent writing of one file.
struct Run {
    last: Instant,
    saves: u32,
    gap: Duration,
    patience: Duration,
}

/// Deletions that have followed each other closely.
#[derive(Clone, Copy)]
struct Deletions {
    count: u32,
    last: Instant,
    waiting_since: Option<Instant>,
}

impl Deletions {
    fn due(&self) -> Option<Instant> {
        let rest = (DELETION_REST + REST_PER_DELETION * self.count).min(LONGEST_DELETION_REST);
        self.waiting_since.map(|since| (self.last + rest).min(since + DELETION_PATIENCE))
    }
}

#[derive(Default)]
pub struct Hints {
    waiting: HashMap<RelPath, Hint>,
    runs: HashMap<RelPath, Run>,
    deletions: Option<Deletions>,
    /// No hint but a deletion is due before this.
    earliest: Option<Instant>,
}

impl Hints {
    /// When to call [`Self::take`]. It may be too early, but never too late.
    pub fn due(&self) -> Option<Instant> {
        self.earliest.into_iter().chain(self.deletions.and_then(|it| it.due())).min()
    }

    pub fn hear(&mut self, path: RelPath, change: Change, is_directory: bool, now: Instant) {
        let known = self.waiting.get(&path).copied();
        let is_new = known.map_or(matches!(change, Change::Created), |hint| hint.is_new);
        let since = known.map_or(now, |hint| hint.since);
        let due = match change {
            Change::Deleted if !is_new => None,
            Change::Attributes => known.map_or(Some(now + SETTLE), |hint| hint.due),
            Change::Created if !is_directory => Some(now + NEW_REST),
            Change::Written | Change::Closed | Change::MovedIn if !is_directory => {
                Some(self.written(&path, change != Change::Written, since, now))
            }
            _ => Some(now + SETTLE),
        };
        if due.is_none() && change == Change::Deleted {
            self.deleted(now);
        }
        let in_place = matches!(change, Change::Attributes | Change::Written | Change::Closed);
        let depth = if is_directory && !in_place { Depth::Tree } else { Depth::Name };
        let depth = known.map_or(depth, |hint| hint.depth.max(depth));
        self.put(path, Hint { depth, since, due, is_new });
    }

    /// Asks for a look no later than `due`.
    pub fn add(&mut self, path: RelPath, depth: Depth, due: Instant) {
        let mut hint = Hint { depth, since: due, due: Some(due), is_new: false };
        if let Some(known) = self.waiting.get(&path) {
            hint = Hint { depth: known.depth.max(depth), due: known.due.min(hint.due).or(hint.due), ..hint };
        }
        self.put(path, hint);
    }

    /// Tells how large a file was found to be.
    pub fn measured(&mut self, path: &RelPath, size: u64) {
        if let Some(run) = self.runs.get_mut(path) {
            run.gap = (RUN_GAP + Duration::from_millis(size / READ_BYTES_PER_MS)).min(LONGEST_GAP);
        }
    }

    /// Removes the hints that are due at `now`, or with no `now`, all.
    pub fn take(&mut self, now: Option<Instant>) -> Vec<(RelPath, Depth)> {
        let deletions = self.deletions.and_then(|it| it.due());
        let is_due = |due: Option<Instant>| now.zip(due.or(deletions)).is_none_or(|(now, due)| due <= now);
        let taken: Vec<_> = self.waiting.extract_if(|_, hint| is_due(hint.due)).collect();
        for (path, hint) in &taken {
            if let Some(run) =
                self.runs.get_mut(path).filter(|run| hint.due == Some(hint.since + run.patience))
            {
                run.patience = (run.patience * 2).min(LAST_PATIENCE + 10 * run.gap);
            }
        }
        self.deletions.iter_mut().filter(|_| is_due(None)).for_each(|it| it.waiting_since = None);
        self.waiting.shrink_to(2 * self.waiting.len());
        self.earliest = self.waiting.values().filter_map(|hint| hint.due).min();
        taken.into_iter().map(|(path, hint)| (path, hint.depth)).collect()
    }

    /// When a file is due that has had unsent writes from `since` until `now`.
    fn written(&mut self, path: &RelPath, saved: bool, since: Instant, now: Instant) -> Instant {
        if self.runs.len() >= MAX_RUNS {
            self.runs.retain(|_, run| run.saves != 1 && now - run.last < LONGEST_GAP);
            if self.runs.len() > MAX_RUNS / 2 {
                self.runs.clear();
            }
        }
        let first = Run { last: now, saves: 0, gap: RUN_GAP, patience: FIRST_PATIENCE };
        let run = self.runs.entry(path.clone()).or_insert(first);
        let pause = now - std::mem::replace(&mut run.last, now);
        run.saves = if pause > run.gap { 0 } else { run.saves }.saturating_add(saved.into());
        if pause > run.gap.max(OPEN_REST) {
            run.patience = FIRST_PATIENCE;
        }
        let rest = match saved {
            true if run.saves <= PROMPT_SAVES => SETTLE,
            true => run.gap,
            false => run.gap.max(OPEN_REST),
        };
        (now + rest).min(since + run.patience)
    }

    fn deleted(&mut self, now: Instant) {
        let earlier = self.deletions.filter(|it| now - it.last < LONGEST_DELETION_REST);
        self.deletions = Some(Deletions {
            count: earlier.map_or(1, |it| it.count.saturating_add(1)),
            last: now,
            waiting_since: self.deletions.and_then(|it| it.waiting_since).or(Some(now)),
        });
    }

    fn put(&mut self, path: RelPath, hint: Hint) {
        self.earliest = self.earliest.into_iter().chain(hint.due).min();
        self.waiting.insert(path, hint);
        while self.waiting.len() > MAX_HINTS {
            self.coarsen();
        }
    }

    /// Gives each hint to its directory. If that frees too little, they go on rising towards the root.
    fn coarsen(&mut self) {
        for (path, hint) in std::mem::take(&mut self.waiting) {
            let dir = path.split().map_or(path, |(dir, _)| dir);
            let depth = if hint.depth == Depth::Name { Depth::Listing } else { Depth::Tree };
            let merged = self.waiting.entry(dir).or_insert(Hint { depth, is_new: false, ..hint });
            // A look at the directory would see its deletions, so it waits if they do.
            (merged.depth, merged.due) = (merged.depth.max(depth), merged.due.min(hint.due));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> RelPath {
        RelPath::parse(text.as_bytes()).unwrap()
    }

    /// Plays events, each at its millisecond, and returns when each path is taken.
    fn looks(events: impl IntoIterator<Item = (u64, String, Change)>, until: u64) -> Vec<(u64, String)> {
        let (start, mut hints, mut looks) = (Instant::now(), Hints::default(), Vec::new());
        let mut events = Vec::from_iter(events);
        events.sort_by_key(|event| std::cmp::Reverse(event.0));
        for ms in 0..until {
            let now = start + Duration::from_millis(ms);
            while let Some((_, name, change)) = events.pop_if(|event| event.0 == ms) {
                hints.hear(path(&name), change, false, now);
            }
            if hints.due().is_some_and(|due| due <= now) {
                looks.extend(hints.take(Some(now)).iter().map(|(path, _)| (ms, path.to_string())));
            }
        }
        looks
    }

    #[test]
    fn a_file_that_never_rests_is_sent_ever_more_seldom_and_holds_up_no_other() {
        for change in [Change::Written, Change::Closed] {
            let log = (0..4000).map(|step| (step * 10, "log".into(), change));
            let saved = [(700, "page".into(), Change::Written), (701, "page".into(), Change::Closed)];
            let (times, names): (Vec<_>, Vec<_>) = looks(log.chain(saved), 36_000).into_iter().unzip();
            assert_eq!(times, [726, 5000, 15_010, 35_020]);
            assert_eq!(names, ["page", "log", "log", "log"]);
        }
    }

    #[test]
    fn a_slow_removal_is_seen_whole_but_a_passing_file_is_no_part_of_it() {
        let removal = (0..20).map(|step| (step * 400, format!("f{step}"), Change::Deleted));
        let passing = [(10, "tmp".into(), Change::Created), (11, "tmp".into(), Change::Deleted)];
        let times: Vec<_> = looks(removal.chain(passing), 20_000).into_iter().map(|look| look.0).collect();
        assert_eq!(times, [&[36][..], &[12_600; 20]].concat());
    }

    #[test]
    fn too_many_names_become_their_directory() {
        let (mut hints, now) = (Hints::default(), Instant::now());
        (0..=MAX_HINTS).for_each(|n| hints.hear(path(&format!("a/b/{n}")), Change::Closed, false, now));
        assert_eq!(hints.take(None), [(path("a/b"), Depth::Listing)]);
    }
}
