//! `puente status --check`: one line and an exit code, for a monitoring system.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::text::count;
use super::{Context, Exit, Failure, Outcome, Stop};
use crate::Error;
use crate::dag::printable;
use crate::folder::Work;
use crate::replica::Replica;
use crate::replica::contact::Contact;

/// One thing that is wrong.
type Finding = (Exit, String);

pub fn run(context: &Context<'_>, max_age: Option<Duration>, json: bool) -> Outcome {
    let (summary, mut findings) = match examine(context, max_age) {
        Ok(examined) => examined,
        Err(Stop::Failed(failure)) => (String::new(), vec![(failure.exit, failure.message)]),
        Err(served) => return Err(served),
    };
    findings.sort_by_key(|(exit, _)| std::cmp::Reverse(*exit));
    let exit = findings.first().map_or(Exit::Done, |(exit, _)| *exit);
    let findings = Vec::from_iter(findings.into_iter().map(|(_, finding)| finding));
    let line = if findings.is_empty() {
        format!("OK: {summary}")
    } else {
        format!("FAILED: {}", findings.join("; "))
    };
    if json {
        let ok = findings.is_empty();
        context.console.json(
            &json!({ "ok": ok, "exit": exit.code(), "summary": line, "findings": Value::from(findings) }),
        );
    } else {
        context.console.out(line);
    }
    Ok(exit)
}

fn examine(context: &Context<'_>, max_age: Option<Duration>) -> Result<(String, Vec<Finding>), Stop> {
    let replica = context.replica()?;
    let (files, mut findings) = context.work(&*context.hold(&replica)?, folder_findings)?;
    let (hooks, mut failures) = (replica.hooks()?, replica.hook_failures()?);
    // A hook that was taken out of the settings will never run to clear its failure.
    failures.retain(|name, _| hooks.named().any(|(set, _)| set == name));
    findings.extend(failures.into_values().map(|failure| (Exit::Error, printable(failure.as_bytes()))));
    let peers = peer_findings(&replica, max_age, &mut findings)?;
    Ok((
        format!(
            "{} has {}, and is current with {}",
            replica.name(),
            count(files, "file"),
            count(peers, "peer")
        ),
        findings,
    ))
}

fn folder_findings(work: &Work<'_>) -> Result<(u64, Vec<Finding>), Failure> {
    let mut findings = Vec::new();
    let scanned = work.scan(false);
    let state = work.folder.store.view()?.state;
    match scanned.and_then(|scanned| work.rules.guard.check(&state).map(|()| scanned.problems)) {
        Ok(problems) => findings.extend(problems.first().map(|first| {
            let all = count(problems.len() as u64, "path");
            (Exit::Incomplete, format!("{all} cannot be synced, such as {}: {}", first.path, first.cause))
        })),
        Err(held @ Error::MassDelete { .. }) => {
            findings.push((Exit::Guarded, format!("the guard holds: {held}")))
        }
        Err(error) => return Err(error.into()),
    }
    let (pending, view) = (work.pending()?.len() as u64, work.folder.store.view()?);
    let conflicts = work.selection()?.count_conflicts(&view, &state.ledger)?;
    findings.extend((pending > 0).then(|| (Exit::Incomplete, format!("{} pending", count(pending, "path")))));
    findings.extend((conflicts > 0).then(|| (Exit::Differs, count(conflicts, "conflict"))));
    Ok((state.ledger.tally().files, findings))
}

/// Returns how many peers there are to watch.
fn peer_findings(
    replica: &Replica,
    max_age: Option<Duration>,
    findings: &mut Vec<Finding>,
) -> Result<u64, Error> {
    let (peers, contacts, now) = (replica.peers()?, replica.contacts()?, Timestamp::now());
    let watched = Vec::from_iter(peers.iter().filter(|peer| !peer.disabled));
    findings.extend(watched.is_empty().then(|| (Exit::Unreachable, "there is no peer to sync with".into())));
    for peer in &watched {
        let fault = fault(&contacts.get(&peer.id).cloned().unwrap_or_default(), max_age, now);
        findings.extend(fault.map(|fault| (Exit::Unreachable, format!("{} {fault}", peer.name))));
    }
    Ok(watched.len() as u64)
}

/// With a `max_age`, a peer may be out of reach until that is over. Without, its last sync must have worked.
fn fault(contact: &Contact, max_age: Option<Duration>, now: Timestamp) -> Option<String> {
    let age = contact.last_success.map(|time| now.duration_since(time));
    let fault = match (age, max_age) {
        (None, _) => "has never synced".into(),
        // A clock that was once far ahead would otherwise hide a dead peer until it has caught up.
        (Some(age), Some(most)) if age.unsigned_abs() > most => match age.is_positive() {
            true => format!("last synced {} ago", roughly(age.unsigned_abs())),
            false => "last synced at a time that is yet to come".into(),
        },
        (_, None) if contact.last_error.is_some() => "failed its last sync".into(),
        _ => return None,
    };
    let cause =
        contact.last_error.as_ref().map(|error| format!(" ({})", printable(error.message.as_bytes())));
    Some([fault, cause.unwrap_or_default()].concat())
}

fn roughly(age: Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (seconds, unit) =
        units.into_iter().find(|(seconds, _)| age.as_secs() >= 2 * seconds).unwrap_or((1, "second"));
    count(age.as_secs() / seconds, unit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica::contact::LastError;

    #[test]
    fn a_failure_is_a_fault_only_once_the_last_success_is_too_old() {
        let day = |day: i64| Timestamp::from_second(day * 86_400).unwrap();
        let last_error = Some(LastError { time: day(11), message: "off\n".into() });
        let contact = Contact { last_success: Some(day(10)), last_error, ..Contact::default() };
        let max_age = Some(Duration::from_secs(8 * 86_400));
        assert_eq!(fault(&contact, max_age, day(18)), None);
        assert_eq!(fault(&contact, max_age, day(19)).unwrap(), r"last synced 9 days ago (off\n)");
        assert!(fault(&contact, max_age, day(1)).is_some() && fault(&contact, None, day(12)).is_some());
        assert_eq!(fault(&Contact::default(), None, day(0)).unwrap(), "has never synced");
    }
}
