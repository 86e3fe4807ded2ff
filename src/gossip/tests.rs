use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};

use super::*;
use crate::ledger::Memory;

const ME: WriterId = WriterId(1);

#[derive(Clone, Default)]
struct Replica(Gossip, Memory);

impl Replica {
    fn say(&mut self, number: u64) -> bool {
        self.0.publish(&mut self.1, Topic::HOLDINGS, ME, number.encode()).unwrap()
    }

    fn said(&self) -> Option<u64> {
        said_by(&self.1, Topic::HOLDINGS, ME).unwrap()
    }

    fn hear(&mut self, other: &Self) {
        other.1.posts.values().for_each(|post| _ = self.0.hear(&mut self.1, post).unwrap());
    }
}

#[test]
fn the_order_of_hearing_does_not_matter() {
    let [mut a, mut b, mut c] = <[Replica; 3]>::default();
    assert!(a.say(1) && b.say(2) && c.say(3) && c.say(4) && a.say(5));
    let heard = |order: [&Replica; 3]| {
        let mut listener = Replica::default();
        order.into_iter().for_each(|other| listener.hear(other));
        (listener.said(), listener.0)
    };
    assert_eq!(heard([&a, &b, &c]), heard([&c, &b, &a]));
    assert_eq!(heard([&a, &b, &c]), heard([&b, &a, &c]));
}

#[test]
fn a_restored_origin_overrules_its_own_later_posts() {
    let [mut origin, mut peer] = <[Replica; 2]>::default();
    origin.say(1);
    let mut restored = origin.clone();
    assert!(origin.say(2) && origin.say(3) && !origin.say(3));
    peer.hear(&origin);
    restored.hear(&peer);
    assert!(restored.say(1));
    peer.hear(&restored);
    assert_eq!((peer.said(), &peer.0), (Some(1), &restored.0));
}

#[test]
fn a_forged_post_displaces_nothing() {
    let key = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let slot = (Topic::ADDRESSES, key.public_key().as_ref().try_into().unwrap(), &b""[..]);
    let Replica(mut gossip, mut board) = Replica::default();
    gossip
        .publish_signed(&mut board, slot, 1_u64.encode(), &|bytes| key.sign(bytes).as_ref().into())
        .unwrap();
    let genuine = board.posts.values().next().unwrap().clone();
    let later = Post { serial: 2, ..genuine };
    for forged in
        [Post { signature: None, ..later.clone() }, Post { body: 2_u64.encode(), ..later.clone() }, later]
    {
        assert!(gossip.hear(&mut board, &forged).is_err());
    }
    let kept = signed::<u64>(&board, Topic::ADDRESSES).unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(|post| (post.signer, post.body))), [(slot.1, 1)]);
}
