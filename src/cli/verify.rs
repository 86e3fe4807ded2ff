//! `puente verify`

use std::ffi::OsString;

use serde_json::{Value, json};

use super::lenders::Lenders;
use super::text::{self, count, grouped, size};
use super::{Context, Exit, Failure, Outcome, Stop};
use crate::dag::printable;
use crate::folder::Work;
use crate::folder::history::Occasion;
use crate::folder::rebuild::{Rebuilt, rebuild};
use crate::folder::supply::Supplier;
use crate::folder::verify::{Verified, check_store};
use crate::replica::{Held, Replica};
use crate::{Error, Result};

/// Check the store and every file against their hashes
///
/// Names each rotten file, whose bytes have changed although its size and times have not, and exits
/// with 3. Rot never spreads to a peer. A damaged store is an error.
#[derive(clap::Args)]
pub struct Args {
    /// Replace rotten files with good bytes from here or from a peer, and rebuild a damaged store
    #[arg(long)]
    repair: bool,
    /// Whom to ask for good bytes; may be repeated [default: every peer that has an address]
    #[arg(long = "peer", value_name = "PEER", requires = "repair")]
    peers: Vec<OsString>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Findings {
    verified: Verified,
    /// One for each rotten file.
    repaired: Vec<bool>,
    rebuilt: Option<Rebuilt>,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let replica = context.replica()?;
        context.defer_to_server(&replica)?;
        let (lenders, occasion) =
            (Lenders::new(context, &replica, &self.peers)?, Occasion::command("repair"));
        let mut findings = match context.claim([&replica]).map(|[access]| Stop::unless_held(access)) {
            Ok(held) => self.check(context, &*held?, &occasion)?,
            Err(Error::Damaged(_)) if self.repair => {
                let _lock = replica.try_lock()?.ok_or_else(|| Error::Locked(replica.path().to_owned()))?;
                Findings::after_rebuilding(&replica)?
            }
            Err(error) => return Err(error.into()),
        };
        let mut exit = Exit::Done;
        if self.repair && findings.repaired.contains(&false) {
            exit = lenders.ask(|work, _, supplier| findings.repair(work, supplier, &occasion))?;
        }
        if self.json {
            context.console.json(&findings.to_json());
        } else {
            findings.lines().iter().for_each(|line| context.console.out(line));
        }
        if findings.repaired.contains(&false) {
            exit = exit.max(Exit::Incomplete);
            context.console.err(if self.repair {
                "hint: no peer supplied the good bytes; the next sync with one that has them finishes the repair"
            } else {
                "hint: `puente verify --repair` fetches the good bytes, and keeps the bad ones in history"
            });
        }
        Ok(exit.max(context.remark(None, &[], &findings.verified.problems)))
    }

    fn check(&self, context: &Context<'_>, held: &Held, occasion: &Occasion) -> Result<Findings, Failure> {
        let (folder, rules) = (&held.folder, held.replica.rules()?);
        let checked = context.with_progress(|| {
            // Before anything is written to it.
            check_store(&folder.store)?;
            let work = folder.work(&rules, context.progress)?;
            let verified = work.check_files()?;
            let mut findings =
                Findings { repaired: vec![false; verified.rotten.len()], verified, rebuilt: None };
            if self.repair && !findings.repaired.is_empty() {
                work.condemn(&findings.verified.rotten)?;
                findings.repair(&work, None, occasion)?;
            }
            Ok(findings)
        });
        match checked {
            Err(Error::Damaged(_)) if self.repair => {
                Ok(folder.undisturbed(|| Findings::after_rebuilding(&held.replica))?)
            }
            checked => Ok(checked?),
        }
    }
}

impl Findings {
    fn after_rebuilding(replica: &Replica) -> Result<Self> {
        Ok(Self { rebuilt: Some(rebuild(replica.path(), replica.name())?), ..Self::default() })
    }

    /// Returns whether no rotten file is left.
    fn repair(
        &mut self,
        work: &Work<'_>,
        supplier: Option<&dyn Supplier>,
        occasion: &Occasion,
    ) -> Result<bool> {
        work.apply(supplier, occasion)?;
        let view = work.folder.store.view()?;
        self.repaired =
            self.verified.rotten.iter().map(|it| it.remains(&view).map(|it| !it)).collect::<Result<_>>()?;
        Ok(!self.repaired.contains(&false))
    }

    fn rotten(&self) -> impl Iterator<Item = (Vec<u8>, bool)> {
        self.verified.rotten.iter().map(|rotten| rotten.spot().to_bytes()).zip(self.repaired.iter().copied())
    }

    fn lines(&self) -> Vec<String> {
        if let Some(Rebuilt { set_aside, rescued, strays }) = &self.rebuilt {
            let mut lines =
                vec!["The store was damaged, and has been rebuilt. No file was changed.".to_owned()];
            lines.extend(set_aside.iter().map(|name| format!("The old one is .puente/{name}.")));
            lines.extend(
                (*rescued > 0).then(|| "The files of an unfinished sync are in .puente/history.".into()),
            );
            let stray =
                |place: Vec<u8>| format!("{} is a conflict copy whose path is not known.", printable(&place));
            lines.extend(strays.iter().map(|spot| stray(spot.to_bytes())));
            lines.push(
                "Now run `puente sync`. A file that differs from the peer's is kept as a conflict.".into(),
            );
            return lines;
        }
        let line = |(place, repaired): (Vec<u8>, _)| {
            format!("{:8}  {}", if repaired { "repaired" } else { "rotten" }, printable(&place))
        };
        let unchecked = unchecked(&self.verified);
        let verdict = match self.repaired.iter().filter(|repaired| !**repaired).count() {
            0 if !self.verified.problems.is_empty() => "some could not be read".into(),
            0 if self.verified.files == 0 => "the store is sound".into(),
            0 if unchecked.is_some() => "those are sound".into(),
            0 => "all is sound".into(),
            some => count(some as u64, "rotten file"),
        };
        let (files, bytes) = (count(self.verified.files, "file"), size(self.verified.bytes));
        self.rotten()
            .map(line)
            .chain([format!("Checked the store and {files} ({bytes}): {verdict}.")])
            .chain(unchecked)
            .collect()
    }

    fn to_json(&self) -> Value {
        let rotten = |(place, repaired): (Vec<u8>, bool)| {
            text::with_path(json!({ "repaired": repaired }), "path", &place)
        };
        let problems = self.verified.problems.iter();
        let problems = problems.map(|it| {
            text::with_path(json!({ "reason": it.cause.to_string() }), "path", &it.path.to_bytes())
        });
        json!({
            "files": self.verified.files,
            "bytes": self.verified.bytes,
            "unchecked": { "missing": self.verified.missing, "changed": self.verified.changed },
            "rotten": self.rotten().map(rotten).collect::<Value>(),
            "problems": problems.collect::<Value>(),
            "store": if self.rebuilt.is_some() { "rebuilt" } else { "sound" },
        })
    }
}

/// Says how many recorded files were passed over, if any were.
fn unchecked(&Verified { missing, changed, .. }: &Verified) -> Option<String> {
    let reasons = [(missing, "missing or out of reach"), (changed, "changed since the last scan")];
    let reasons = reasons.iter().filter(|(files, _)| *files > 0);
    let reasons: Vec<_> = reasons.map(|(files, why)| format!("{} {why}", grouped(*files))).collect();
    let files = count(missing + changed, "file");
    (!reasons.is_empty()).then(|| format!("Did not check {files}: {}.", reasons.join(", ")))
}
