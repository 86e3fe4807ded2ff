//! Which problems are worth a warning in the log, and when.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::folder::{Cause, Notice, Problem};

/// A file that is written while it is synced has a problem until the next sync, which soon follows.
const PASSING: Duration = Duration::from_secs(10);

/// The problems that stand. One that the log has yet to name has the time since which it does.
#[derive(Default)]
pub struct Remarks(BTreeMap<Problem, Option<Instant>>);

impl Remarks {
    /// Names each problem once, and one that may pass only if it has not.
    pub fn log(&mut self, notices: &[Notice], problems: &[Problem]) {
        warn(notices, self.due(problems, Instant::now()));
    }

    fn due<'a>(&mut self, problems: &'a [Problem], now: Instant) -> Vec<&'a Problem> {
        let (mut earlier, mut due) = (std::mem::take(&mut self.0), Vec::new());
        for problem in problems {
            let mut since = earlier.remove(problem).unwrap_or(Some(now));
            if since.take_if(|since| !may_pass(&problem.cause) || now - *since >= PASSING).is_some() {
                due.push(problem);
            } else if since == Some(now) {
                tracing::debug!("{}: {}", problem.path, problem.cause);
            }
            self.0.entry(problem.clone()).or_insert(since);
        }
        due
    }
}

pub fn warn<'a>(notices: &[Notice], problems: impl IntoIterator<Item = &'a Problem>) {
    notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    problems.into_iter().for_each(|Problem { path, cause }| tracing::warn!("{path}: {cause}"));
}

fn may_pass(cause: &Cause) -> bool {
    use Cause::*;
    matches!(
        cause,
        KeepsChanging
            | Changed
            | NotHeld
            | WrongBytes
            | Interrupted
            | AwaitsRules
            | DatabaseInUse
            | GitLock(_)
            | GitWaits
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dag::RelPath;

    #[test]
    fn a_problem_that_passes_is_never_named_and_one_that_stays_is_once() {
        let (start, mut remarks) = (Instant::now(), Remarks::default());
        let mut due = |second, causes: &[Cause]| {
            let problem = |cause: &Cause| Problem { path: RelPath::ROOT, cause: cause.clone() };
            let problems = Vec::from_iter(causes.iter().map(problem));
            let due = remarks.due(&problems, start + Duration::from_secs(second));
            Vec::from_iter(due.into_iter().map(|problem| problem.cause.clone()))
        };
        assert_eq!(due(0, &[Cause::WrongBytes, Cause::NotHeld, Cause::NoSpace]), [Cause::NoSpace]);
        assert_eq!(due(1, &[Cause::NotHeld, Cause::NoSpace]), []);
        assert_eq!(due(11, &[Cause::WrongBytes, Cause::NotHeld]), [Cause::NotHeld]);
        assert_eq!(due(30, &[Cause::NotHeld]), []);
    }
}
