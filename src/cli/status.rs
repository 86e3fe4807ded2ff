//! `puente status`

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::text::{self, count, grouped, local_time};
use super::transit::Transit;
use super::{Context, Outcome, gc, peer, probe};
use crate::Result;
use crate::causal::{Commit, Commits};
use crate::dag::{RelPath, printable};
use crate::error::shown;
use crate::folder::Work;
use crate::folder::conflict::Conflict;
use crate::folder::gc::{Holdout, holdouts};
use crate::folder::pending::Pending;
use crate::ledger::Ledger;
use crate::replica::Replica;
use crate::replica::contact::{Contact, Contacts, Lead};
use crate::replica::identity::PublicId;
use crate::replica::peers::{Peer, Peers};

/// Show what this replica holds, and when it last synced
///
/// Looks at the disk first, and contacts no peer. With -v, also lists the pending paths, the root
/// hashes and the version vector.
#[derive(clap::Args)]
pub struct Args {
    /// Be a monitoring probe: print one line, and exit with 0 only if nothing needs attention
    #[arg(long)]
    check: bool,
    /// How old each peer's last success may be, such as 2h or 8d [default: its last sync must have worked]
    #[arg(long, value_name = "TIME", requires = "check", value_parser = text::duration)]
    max_age: Option<Duration>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

struct Status {
    replica: Replica,
    ledger: Ledger,
    heads: Vec<Commit>,
    /// Each with the ids of the versions that it waits for.
    pending: Vec<(Pending, Vec<String>)>,
    /// Those that are not ignored.
    conflicts: u64,
    /// The files whose content is not wanted here.
    elsewhere: u64,
    holdouts: Vec<Holdout>,
    transit: Transit,
    peers: Peers,
    contacts: Contacts,
    leads: BTreeMap<PublicId, Lead>,
    /// The peers that a daemon has a connection to.
    connected: Vec<PublicId>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        if self.check {
            return probe::run(context, self.max_age, self.json);
        }
        let held = context.hold(&context.replica()?)?;
        let (status, exit) = context.after_scan(&held, |work| Status::of(&held.replica, work, context))?;
        if self.json {
            context.console.json(&status.to_json());
        } else {
            status.lines(context.verbose > 0).iter().for_each(|line| context.console.out(line));
        }
        Ok(exit)
    }
}

impl Status {
    fn of(replica: &Replica, work: &Work<'_>, context: &Context<'_>) -> Result<Self> {
        let verbose = context.verbose > 0;
        let (pending, view) = (work.pending()?, work.folder.store.view()?);
        let heads =
            view.state.ledger.vector.0.iter().map(|&head| view.known_commit(head)).collect::<Result<_>>()?;
        let awaited = |path: &RelPath| -> Result<Vec<String>> {
            let variants = Conflict::at(&view, path.clone(), &view.tree().entry(path)?)?.variants;
            Ok(variants
                .iter()
                .filter(|it| it.shown_at.is_none())
                .map(|it| it.version.value.id().to_string())
                .collect())
        };
        let with_ids =
            |it: Pending| Ok(if verbose { awaited(&it.path)? } else { Vec::new() }).map(|ids| (it, ids));
        let (pending, holdouts): (Vec<_>, _) =
            (pending.into_iter().map(with_ids).collect::<Result<_>>()?, holdouts(&view)?);
        let (peers, contacts) = (replica.peers()?, replica.contacts()?);
        let selection = work.selection()?;
        let mut leads = BTreeMap::new();
        for (id, contact) in &contacts {
            // The ledger is merged whole, so after a sync that was cut short only the disk is behind.
            let is_owed = contact.last_error.is_some() && !pending.is_empty();
            leads.extend(
                contact.lead(&view)?.map(|lead| (*id, Lead { ahead: lead.ahead || is_owed, ..lead })),
            );
        }
        Ok(Self {
            conflicts: selection.count_conflicts(&view, &view.state.ledger)?,
            elsewhere: selection.count_unwanted(&view)?,
            replica: replica.clone(),
            ledger: view.state.ledger,
            heads,
            pending,
            holdouts,
            transit: Transit::of(replica, work)?,
            connected: peers.iter().filter(|it| context.is_connected(replica, it)).map(|it| it.id).collect(),
            peers,
            contacts,
            leads,
        })
    }

    fn to_json(&self) -> Value {
        let tally = self.ledger.tally();
        let head = |head: &Commit| json!({ "writer": head.dot.writer.to_string(), "name": head.name, "counter": head.dot.counter });
        let mut status = json!({
            "name": self.replica.name(),
            "id": self.replica.id(),
            "root": self.ledger.state_hash().to_string(),
            "content_root": self.ledger.content_hash().to_string(),
            "files": tally.files,
            "conflicts": self.conflicts,
            "elsewhere": self.elsewhere,
            "pending": self.pending.len(),
            "tombstones": tally.tombstones,
            "waiting_for": gc::holdouts_to_json(&self.holdouts),
            "vector": self.heads.iter().map(head).collect::<Value>(),
            "peers": self.peers.iter().map(|peer| self.peer_json(peer)).collect::<Value>(),
        });
        self.transit.add_to(&mut status);
        text::with_path(status, "path", text::bytes_of(self.replica.path()))
    }

    fn peer_json(&self, peer: &Peer) -> Value {
        let (mut entry, lead) = (peer::to_json(peer, &self.contacts), self.leads.get(&peer.id));
        entry["connected"] = self.connected.contains(&peer.id).into();
        entry["ahead"] = lead.map(|lead| lead.ahead).into();
        entry["behind"] = lead.map(|lead| lead.behind).into();
        entry
    }

    fn lines(&self, verbose: bool) -> Vec<String> {
        let tally = self.ledger.tally();
        let mut lines = vec![format!("Replica {} at {}", self.replica.name(), shown(self.replica.path()))];
        lines.push(format!("  {}", count(tally.files, "file")));
        if self.elsewhere > 0 {
            lines.push(format!("  {} only elsewhere; `puente ls` shows which", grouped(self.elsewhere)));
        }
        lines.push(match self.conflicts {
            0 => "  no conflicts".into(),
            some => format!("  {}; `puente conflicts` shows the versions", count(some, "conflict")),
        });
        if !self.pending.is_empty() {
            let pending = count(self.pending.len() as u64, "path");
            lines.push(format!("  {pending} pending; sync with a replica that has the content"));
        }
        let awaited = self.pending.iter().filter(|_| verbose);
        lines.extend(awaited.map(|(pending, ids)| format!("    {}  {}", pending.path, ids.join(" "))));
        lines.extend(self.transit.lines(verbose));
        lines.extend(self.holdouts.iter().map(|holdout| format!("  {}", gc::describe(holdout))));
        if verbose {
            lines.push(format!("  {}", count(tally.tombstones, "tombstone")));
            lines.push(format!("  root {}", self.ledger.state_hash()));
            lines.push(format!("  content root {}", self.ledger.content_hash()));
            let head =
                |head: &Commit| [head.name.clone(), head.dot.writer.to_string(), grouped(head.dot.counter)];
            lines.extend(section("Version vector", &self.heads.iter().map(head).collect::<Vec<_>>()));
        }
        let peers: Vec<_> = self.peers.iter().flat_map(|peer| self.peer_rows(peer)).collect();
        lines.extend(section("Peers", &peers));
        if peers.is_empty() {
            lines.push("  no peers; `puente invite` or `puente sync --peer DIR --init` adds one".into());
        }
        lines
    }

    fn peer_rows(&self, peer: &Peer) -> Vec<[String; 2]> {
        let Contact { last_success, last_error, .. } =
            self.contacts.get(&peer.id).cloned().unwrap_or_default();
        let mut facts =
            vec![last_success.map_or("never synced".into(), |time| format!("synced {}", local_time(time)))];
        facts.extend(self.leads.get(&peer.id).map(|lead| match (lead.ahead, lead.behind) {
            (false, false) => "in step".into(),
            (true, false) => "ahead of us".into(),
            (false, true) => "behind us".into(),
            (true, true) => "both ahead of us and behind".into(),
        }));
        facts.extend(self.connected.contains(&peer.id).then(|| "connected".into()));
        facts.extend(peer.location.as_ref().map(|location| format!("at {}", peer::describe(location))));
        facts.extend(peer::marks(peer));
        let failed = last_error.map(|error| {
            [
                String::new(),
                format!("failed {}: {}", local_time(error.time), printable(error.message.as_bytes())),
            ]
        });
        [[peer.name.clone(), facts.join(", ")]].into_iter().chain(failed).collect()
    }
}

fn section<const N: usize>(title: &str, rows: &[[String; N]]) -> Vec<String> {
    let heading = (!rows.is_empty()).then(|| format!("\n{title}"));
    heading.into_iter().chain(text::table(rows).iter().map(|line| format!("  {line}"))).collect()
}
