//! How a caller with a confined ssh key shows that its replica id is its own. Without that, it could take
//! the place of any peer whose id it knows. A login that is not confined could edit the peer list anyway.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};

use crate::dag::cbor::cbor_struct;
use crate::replica::identity::{Identity, PublicId, random};

const LABEL: &[u8] = b"puente 1 ssh caller\0";

/// Fresh for each login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Challenge([u8; 32]);
cbor_struct!(Challenge(_));

impl Challenge {
    pub fn random() -> Self {
        Self(random())
    }

    pub fn answer(self, caller: &Identity, host: PublicId) -> Vec<u8> {
        caller.sign(&self.signed_bytes(host)).as_ref().to_vec()
    }

    pub fn is_answered(self, caller: PublicId, host: PublicId, proof: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, caller.0).verify(&self.signed_bytes(host), proof).is_ok()
    }

    /// They name the `host` replica, so that one peer cannot pass on the challenge of another.
    fn signed_bytes(self, host: PublicId) -> Vec<u8> {
        [LABEL, &self.0, &host.0].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica::identity::Salt;

    #[test]
    fn a_proof_holds_for_one_caller_one_host_and_one_login() {
        let [caller, host, other] = [1, 2, 3].map(|seed| Identity::derive(&[seed; 32], &Salt([0; 16])));
        let challenge = Challenge::random();
        let proof = challenge.answer(&caller, host.id());
        assert!(challenge.is_answered(caller.id(), host.id(), &proof));
        assert!(!challenge.is_answered(other.id(), host.id(), &proof));
        assert!(!challenge.is_answered(caller.id(), other.id(), &proof));
        assert!(!Challenge::random().is_answered(caller.id(), host.id(), &proof));
    }
}
