//! When a copy may be dropped. Pure.
//!
//! A replica first makes an [`Intent`] durable, and confirms none of its files to others while that stands.
//! It removes a file only with a [`Confirmation`] that names the intent's nonce, which another replica can
//! have made only after it heard of the intent.
//!
//! Suppose that every copy of a version were dropped, and take the intent that was made last. Its confirmer
//! then held a copy, and had no intent on it. So that copy is still there, or went under a later intent.

use std::collections::BTreeMap;

use super::marks::Judge;
use super::{Known, Live, Marks};
use crate::Result;
use crate::causal::{Coverage, Vector, WriterId};
use crate::dag::cbor::cbor_struct;
use crate::dag::{Cbor, RelPath};
use crate::folder::select::Wants;
use crate::gossip::{MAX_BODY, Topic, said, said_by};

/// The wish to drop some files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intent {
    pub nonce: u64,
    /// They are at or beneath this.
    pub top: RelPath,
    pub files: Marks,
    /// Rises when it is asked again, so that the next sync is not idle and the others look again.
    pub asked: u64,
}
cbor_struct!(Intent { nonce, top, files, asked });

impl Intent {
    /// For the files that `held` admits.
    pub fn new(known: Known<'_>, top: &RelPath, nonce: u64, held: Judge<'_>) -> Result<Self> {
        let droppable = &mut |live: Live<'_>| Ok(!live.entry.in_conflict() && held(live)?);
        let files = Marks::of(known.tree(), top, &Wants::default(), droppable)?;
        Ok(Self { nonce, top: top.clone(), files, asked: 0 })
    }

    pub fn names(&self, live: Live<'_>) -> bool {
        live.path.starts_with(&self.top) && self.files.has(live.path, live.content)
    }
}

/// A replica's word that it has read these files of an intent, and found their hashes right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confirmation {
    /// It speaks of the versions that are live under this.
    pub vector: Vector,
    pub files: Marks,
}
cbor_struct!(Confirmation { vector, files });

/// By the nonces of their intents.
pub type Confirmations = BTreeMap<u64, Confirmation>;

struct Reading(Coverage, Marks);

impl Reading {
    /// `None` while the confirmer knows of commits that we lack, which may have superseded our versions.
    fn of(known: Known<'_>, Confirmation { vector, files }: Confirmation) -> Result<Option<Self>> {
        let lineage = known.lineage();
        lineage.knows_all(&vector)?.then(|| Ok(Self(lineage.coverage(&vector)?, files))).transpose()
    }

    /// A write that the confirmer has not heard of would outlive its deletion of the file.
    fn vouches_for(&self, live: Live<'_>) -> bool {
        live.dots().all(|dot| self.0.covers(dot)) && self.1.has(live.path, live.content)
    }
}

/// Our answers to the others' intents. `held` says whether the folder shows a version, and `verified`
/// reads it, which is done once for each intent.
pub fn confirm(
    known: Known<'_>,
    own: &[Intent],
    held: Judge<'_>,
    verified: Judge<'_>,
) -> Result<Confirmations> {
    let mut before: Confirmations = said_by(known.posts, Topic::CONFIRMATIONS, known.me)?.unwrap_or_default();
    let (mut confirmations, mut bytes) = (Confirmations::new(), 0);
    for (_, intent) in intents_of_others(known)? {
        let earlier = before.remove(&intent.nonce).map(|it| Reading::of(known, it)).transpose()?.flatten();
        let mut any = false;
        let files = Marks::of(known.tree(), &intent.top, &Wants::default(), &mut |live| {
            let confirmed = intent.names(live)
                && !own.iter().any(|own| own.names(live))
                && held(live)?
                && (earlier.as_ref().is_some_and(|it| it.vouches_for(live)) || verified(live)?);
            any |= confirmed;
            Ok(confirmed)
        })?;
        let confirmation = Confirmation { vector: known.ledger.vector.clone(), files };
        let size = (intent.nonce, confirmation.clone()).encode().len();
        // One that has no room waits until others are done with.
        if any && bytes + size < MAX_BODY - size_of::<u64>() {
            bytes += size;
            confirmations.insert(intent.nonce, confirmation);
        }
    }
    Ok(confirmations)
}

pub fn intents_of_others(known: Known<'_>) -> Result<Vec<(WriterId, Intent)>> {
    let all = said::<Vec<Intent>>(known.posts, Topic::DROPS)?.into_iter();
    let others = all.filter(|&(writer, _)| writer != known.me && !known.is_retired(writer));
    Ok(others.flat_map(|(writer, intents)| intents.into_iter().map(move |it| (writer, it))).collect())
}

/// What the others have confirmed of one of our intents.
pub struct Assurance<'a> {
    intent: &'a Intent,
    readings: Vec<(WriterId, Reading)>,
}

impl<'a> Assurance<'a> {
    /// Only members count. A replica that only reads from us could delete its copy, and we would never hear.
    pub fn of(known: Known<'_>, intent: &'a Intent) -> Result<Self> {
        let mut readings = Vec::new();
        for (writer, mut confirmations) in said::<Confirmations>(known.posts, Topic::CONFIRMATIONS)? {
            if writer != known.me
                && known.is_active(writer)
                && let Some(confirmation) = confirmations.remove(&intent.nonce)
            {
                readings.extend(Reading::of(known, confirmation)?.map(|reading| (writer, reading)));
            }
        }
        Ok(Self { intent, readings })
    }

    /// A replica on whose word this version may be dropped.
    pub fn confirmer(&self, live: Live<'_>) -> Option<WriterId> {
        let droppable = self.intent.names(live) && !live.entry.in_conflict();
        self.readings.iter().find(|(_, it)| droppable && it.vouches_for(live)).map(|(writer, _)| *writer)
    }
}
