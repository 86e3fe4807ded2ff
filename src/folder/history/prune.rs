//! Taking things out of history: by age, for room, or by path.

use std::io;

use super::usage::{DAY, Usage, footprints};
use super::{Events, LOG, Log, Occasion, batch_name, batch_numbers, is_slot, micros_now, slot_name};
use crate::Result;
use crate::dag::RelPath;
use crate::error::Doing;
use crate::folder::sequence::SequenceWriter;
use crate::folder::sys::Dir;
use crate::folder::{Rules, Work};

/// History that outgrows its share is cut to this many tenths of it, so that it is seldom measured.
const TENTHS_LEFT: u64 = 9;
const NEW_LOG: &[u8] = b"log.new";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    pub files: u64,
    pub bytes: u64,
    /// Those of the files that the running sync displaced, and that went for lack of room.
    pub fresh: u64,
}

impl Work<'_> {
    /// For the end of a sync. Unless a day has passed or the share is exceeded, it reads one small file.
    pub fn prune_if_due(&self, sync: &Occasion) -> Result<Pruned> {
        self.each_history(|pruner| pruner.prune_if_due(self.rules, micros_now(), Some(sync)))
    }

    /// Measures history afresh, and takes the clock at its word.
    pub fn prune(&self) -> Result<Pruned> {
        self.each_history(|pruner| {
            pruner.expire(self.rules, micros_now(), micros_now())?;
            let bytes = pruner.fit(pruner.budget(self.rules)?, None)?;
            Usage { bytes, ..Usage::read(pruner.history).unwrap_or_default() }.write(pruner.history)
        })
    }

    /// Removes every kept version of `path` and of what is beneath it, and their lines in the log.
    pub fn purge(&self, path: &RelPath) -> Result<Pruned> {
        self.purge_ancestors(path)?;
        self.each_history(|pruner| {
            batch_numbers(pruner.history)?.into_iter().try_for_each(|number| pruner.purge(number, path))
        })
    }

    fn each_history(&self, prune: impl Fn(&mut Pruner<'_>) -> io::Result<()>) -> Result<Pruned> {
        let mut pruned = Pruned::default();
        for (_, history) in &self.folder.histories()? {
            prune(&mut Pruner { history, pruned: &mut pruned }).doing(|| "prune history")?;
        }
        Ok(pruned)
    }
}

/// Works on the history of one file system.
struct Pruner<'a> {
    history: &'a Dir,
    pruned: &'a mut Pruned,
}

impl Pruner<'_> {
    fn budget(&self, rules: &Rules) -> io::Result<u64> {
        // A file system that reports no size sets no limit.
        let total = Some(self.history.space()?.total).filter(|&total| total > 0).unwrap_or(u64::MAX);
        Ok((total as f64 * rules.history_share) as u64)
    }

    fn prune_if_due(&mut self, rules: &Rules, now: u64, sync: Option<&Occasion>) -> io::Result<()> {
        let (stored, budget, freed) = (Usage::read(self.history), self.budget(rules)?, self.pruned.bytes);
        let Usage { bytes, clock: last } = stored.unwrap_or_default();
        let clock = last.after(now);
        if clock.believed > last.believed || rules.history_days == 0 {
            self.expire(rules, clock.believed, now)?;
        }
        let bytes = bytes.saturating_sub(self.pruned.bytes - freed);
        let usage = Usage {
            bytes: if stored.is_none() || bytes > budget { self.fit(budget, sync)? } else { bytes },
            clock,
        };
        if stored == Some(usage) { Ok(()) } else { usage.write(self.history) }
    }

    /// Removes the batches that were too old at the time `believed`.
    fn expire(&mut self, rules: &Rules, believed: u64, now: u64) -> io::Result<()> {
        let numbers = batch_numbers(self.history)?;
        // Numbers never fall, so once a clock has been ahead they stay ahead, and only logs tell the time.
        let time = |&number: &u64| {
            let logged = || Log::open(&self.history.child(&batch_name(number))?).map(|log| log.occasion.id);
            if number <= now { number } else { logged().unwrap_or(number) }
        };
        let expired = match rules.history_days {
            0 => numbers.len(),
            days => count_expired(
                numbers.iter().map(time),
                believed.saturating_sub(days.saturating_mul(DAY)),
                now,
            ),
        };
        numbers[..expired].iter().try_for_each(|&number| self.shed(number, u64::MAX).map(drop))
    }

    /// Measures history, and if it exceeds `budget`, removes the oldest. Returns what is left.
    fn fit(&mut self, budget: u64, sync: Option<&Occasion>) -> io::Result<u64> {
        let is_fresh =
            |batch: &Dir| sync.is_some_and(|sync| Log::open(batch).is_ok_and(|log| log.occasion == *sync));
        let (numbers, mut total) = (batch_numbers(self.history)?, 0);
        for &number in &numbers {
            let batch = self.history.child(&batch_name(number))?;
            for (name, bytes) in footprints(&batch)? {
                // A file that could never fit must not push all the others out first.
                if bytes > budget && is_slot(&name) {
                    self.remove(&batch, &name, bytes)?;
                    self.pruned.fresh += u64::from(is_fresh(&batch));
                } else {
                    total += bytes;
                }
            }
        }
        let target = if total > budget { budget / 10 * TENTHS_LEFT } else { total };
        for number in numbers {
            if total <= target {
                break;
            }
            let (fresh, before) = (is_fresh(&self.history.child(&batch_name(number))?), self.pruned.files);
            total = total.saturating_sub(self.shed(number, total - target)?);
            if fresh {
                self.pruned.fresh += self.pruned.files - before;
            }
        }
        Ok(total)
    }

    /// Removes a batch's files until `enough` is freed, and if that takes them all, the batch too.
    /// Returns what was freed.
    fn shed(&mut self, number: u64, enough: u64) -> io::Result<u64> {
        let (batch, mut freed) = (self.history.child(&batch_name(number))?, 0);
        let mut names = footprints(&batch)?;
        names.sort_by_key(|(name, bytes)| (name == b".", !is_slot(name), std::cmp::Reverse(*bytes)));
        for (name, bytes) in names {
            if freed >= enough && (is_slot(&name) || name == LOG) {
                break;
            }
            if name == b"." {
                self.history.remove_dir(&batch_name(number))?;
                self.pruned.bytes += bytes;
            } else {
                self.remove(&batch, &name, bytes)?;
            }
            freed += bytes;
        }
        Ok(freed)
    }

    fn remove(&mut self, batch: &Dir, name: &[u8], bytes: u64) -> io::Result<()> {
        match batch.remove_file(name) {
            // Only a batch that was rescued from the stage has one, and all in it was staged by us.
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
                std::fs::remove_dir_all(batch.path_to(&String::from_utf8_lossy(name)))?
            }
            removed => removed?,
        }
        self.pruned.files += u64::from(is_slot(name));
        self.pruned.bytes += bytes;
        Ok(())
    }

    fn purge(&mut self, number: u64, path: &RelPath) -> io::Result<()> {
        let batch = self.history.child(&batch_name(number))?;
        let Ok(log) = Log::open(&batch) else { return Ok(()) };
        let (occasion, mut concerned) = (log.occasion.clone(), false);
        let mut groups: Vec<Events> = log.map_while(io::Result::ok).collect();
        for (dir, events) in &mut groups {
            for event in events.extract_if(.., |event| event.concerns(dir, path)) {
                concerned = true;
                let slot = event.slot.map(slot_name);
                if let Some((Ok(bytes), slot)) = slot.map(|slot| (batch.footprint(&slot), slot)) {
                    self.remove(&batch, &slot, bytes)?;
                }
            }
        }
        if !concerned {
            return Ok(());
        }
        let mut log = SequenceWriter::create(&batch, NEW_LOG)?;
        log.push(&occasion)?;
        groups.iter().filter(|(_, events)| !events.is_empty()).try_for_each(|group| log.push(group))?;
        log.finish()?.sync_all()?;
        batch.rename_over(NEW_LOG, &batch, LOG)?;
        batch.sync()
    }
}

/// How many batches, of those made at `times` in this order, are from before `cutoff`. One that claims
/// to be from the future is as old as the next that does not.
fn count_expired(times: impl Iterator<Item = u64>, cutoff: u64, now: u64) -> usize {
    let plausible = times.enumerate().filter(|&(_, time)| time <= now);
    plausible.take_while(|&(_, time)| time < cutoff).last().map_or(0, |(index, _)| index + 1)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// A history with one batch for each day and size.
    fn history(batches: &[(u64, usize)]) -> (tempfile::TempDir, Dir) {
        let temporary = tempfile::tempdir().unwrap();
        let history = Dir::open(temporary.path()).unwrap();
        for &(day, size) in batches {
            let mut file =
                history.ensure_child(&batch_name(day * DAY)).unwrap().create_file(b"0", 0o600).unwrap();
            let mut noise = vec![0; size];
            getrandom::fill(&mut noise).unwrap();
            file.write_all(&noise).and_then(|()| file.sync_all()).unwrap();
        }
        (temporary, history)
    }

    fn days_kept(history: &Dir) -> Vec<u64> {
        let has_file = |&number: &u64| history.child(&batch_name(number)).unwrap().stat(b"0").is_ok();
        batch_numbers(history).unwrap().into_iter().filter(has_file).map(|number| number / DAY).collect()
    }

    #[test]
    fn old_batches_expire_but_not_because_the_clock_was_wrong_once() {
        let (_temporary, history) = history(&[(100, 1), (120, 1), (140, 1)]);
        let sync_on = |day| {
            let mut pruner = Pruner { history: &history, pruned: &mut Pruned::default() };
            pruner.prune_if_due(&Rules::default(), day * DAY, None).unwrap();
            days_kept(&history)
        };
        assert_eq!(sync_on(140), [100, 120, 140]);
        assert_eq!(sync_on(9000), [120, 140]);
        assert_eq!(sync_on(141), [120, 140]);
        assert_eq!([sync_on(155), sync_on(156)], [vec![120, 140], vec![140]]);
    }

    #[test]
    fn the_oldest_make_room_but_not_for_a_file_that_cannot_fit() {
        let (_temporary, history) = history(&[(1, 400_000), (2, 400_000), (3, 2_000_000), (4, 400_000)]);
        let left = Pruner { history: &history, pruned: &mut Pruned::default() }.fit(1_000_000, None).unwrap();
        assert_eq!(days_kept(&history), [2, 4]);
        assert!((800_000..=900_000).contains(&left), "{left}");
    }

    #[test]
    fn a_batch_from_the_future_expires_with_the_next() {
        let expired = |times: &[u64]| count_expired(times.iter().copied(), 50, 80);
        assert_eq!([&[10, 999, 20, 60][..], &[10, 999, 60], &[60, 10], &[999]].map(expired), [3, 1, 0, 0]);
    }
}
