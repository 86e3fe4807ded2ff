//! Reading the signed part of a bundle.

use super::BundleError;
use super::known::Holdings;
use super::record::{Head, Record};
use super::seal::{Checksum, Input, Opener};
use crate::replica::identity::{Identity, PublicId};
use crate::session::gather::{Gathered, MAX_ENTRIES, PartSource};
use crate::session::message::{Offer, Part, Want};
use crate::{Error, Result};

/// A bundle that is for this replica, and whose head is signed by the writer that it names.
/// Whether that writer is trusted is for the caller to decide.
pub struct Opened<'a> {
    pub head: Head,
    pub(super) opener: Opener<'a>,
}

impl<'a> Opened<'a> {
    pub fn new(input: Input<'a>, identity: &Identity) -> Result<Self> {
        Self::expecting(input, identity, None)
    }

    pub(super) fn expecting(
        input: Input<'a>,
        identity: &Identity,
        checksum: Option<Checksum>,
    ) -> Result<Self> {
        let mut opener = Opener::start(input, identity, checksum)?;
        let Record::Head(head) = opener.record()? else { return Err(out_of_place()) };
        opener.check_signature(head.writer)?;
        head.offer.vector.check_size()?;
        if !head.readers.contains_key(&identity.id()) {
            return Err(BundleError::Misaddressed.into());
        }
        // Its writer is a member, has finished its scan, and is not there to take anything.
        let offer = Offer { met: true, scanning: false, takes: false, ..head.offer };
        Ok(Self { head: Head { offer, ..*head }, opener })
    }
}

pub fn out_of_place() -> Error {
    Error::protocol("a record of its bundle is out of place")
}

impl PartSource for Opener<'_> {
    fn want(&mut self, _: Want) -> Result<()> {
        Err(Error::protocol("its bundle lacks some of its snapshot"))
    }

    fn part(&mut self) -> Result<Part> {
        if let Record::Part(part) = self.record()? { Ok(part) } else { Err(out_of_place()) }
    }
}

/// Reads what follows a snapshot, and checks the signature over both.
pub fn read_holdings(opener: &mut Opener<'_>, writer: PublicId, gathered: &Gathered<'_>) -> Result<Holdings> {
    let mut marks = Vec::new();
    let needs = loop {
        match opener.record()? {
            Record::Marks(more) if ((marks.len() + more.len()) as u64) <= MAX_ENTRIES => marks.extend(more),
            Record::Needs(needs) => break *needs,
            _ => return Err(out_of_place()),
        }
    };
    opener.check_signature(writer)?;
    Holdings::stated(gathered.tree(), &marks, needs)
}
