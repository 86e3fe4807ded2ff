//! What replicas say about themselves, outside the root hash. Every replica keeps and relays every post,
//! whether or not it understands the topic. No I/O of its own.
//!
//! A [`Slot`] has one origin, which alone writes it, and holds the post with the highest serial. So the
//! merge needs no clock, and its order does not matter. An origin keeps the truth elsewhere and calls
//! [`Gossip::publish`] whenever it likes: that writes only if the slot says something else, as it does
//! after a replica that was restored from a backup has heard its own later posts.
//!
//! # Signed posts
//!
//! [`Gossip::publish_signed`] is the only call that needs a secret. The public key is part of the slot, and
//! every replica checks the signature before it keeps a post, so a forged one displaces nothing, and
//! [`signed`] returns only what those keys really said. Whether a key is worth believing is for the reader
//! to decide.

mod post;

use std::collections::{BTreeMap, BTreeSet};

pub use post::{Heading, MAX_BODY, Origin, Post, PublicKey, Slot, Topic};

use crate::causal::WriterId;
use crate::dag::cbor::cbor_struct;
use crate::dag::{Cbor, Hash};
use crate::{Error, Result};

/// Sixteen for each of the most members.
pub const MAX_POSTS: u64 = 1 << 17;
/// Half of the memory that gathering a snapshot may take.
pub const MAX_POSTED_BYTES: u64 = 128 << 20;

/// The posts that a replica keeps.
pub trait Posts {
    fn post(&self, slot: &Slot) -> Result<Option<Post>>;

    fn each_post(&self, topic: Topic, visit: &mut dyn FnMut(Post) -> Result<()>) -> Result<()>;
}

/// Only [`Gossip`] writes here, so that its sums stay true.
pub trait Board: Posts {
    fn put_post(&mut self, post: &Post) -> Result<()>;
}

/// For each topic that has posts, the sum of their hashes.
pub type Sums = BTreeMap<Topic, Hash>;

/// The top of the gossip. Its posts are on a [`Board`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gossip {
    pub sums: Sums,
    posts: u64,
    bytes: u64,
}
cbor_struct!(Gossip { sums, posts, bytes });

impl Gossip {
    /// Takes in a post from a peer. Returns whether it was news.
    pub fn hear(&mut self, board: &mut dyn Board, post: &Post) -> Result<bool> {
        let old = board.post(&post.slot)?;
        if !post.heading().supersedes(old.as_ref()) {
            return Ok(false);
        }
        post.check().map_err(Error::Protocol)?;
        self.replace(board, old, post).map(|()| true)
    }

    /// Makes `me`'s post on `topic` say `body`. Returns whether it said something else. As with commits,
    /// a trusted peer could forge it.
    pub fn publish(
        &mut self,
        board: &mut dyn Board,
        topic: Topic,
        me: WriterId,
        body: Vec<u8>,
    ) -> Result<bool> {
        self.restate(board, Slot::of(topic, me), body, |_| None)
    }

    /// Like [`Self::publish`], for the holder of `signer`, who may have a post for each `subject`. `sign`
    /// makes an Ed25519 signature, and is called only if something changes. An empty body withdraws a post.
    pub fn publish_signed(
        &mut self,
        board: &mut dyn Board,
        (topic, signer, subject): (Topic, PublicKey, &[u8]),
        body: Vec<u8>,
        sign: &dyn Fn(&[u8]) -> Vec<u8>,
    ) -> Result<bool> {
        let slot = Slot { topic, origin: Origin::Key(signer), subject: subject.to_vec() };
        self.restate(board, slot, body, |post| Some(sign(&post.signed_bytes())))
    }

    fn restate(
        &mut self,
        board: &mut dyn Board,
        slot: Slot,
        body: Vec<u8>,
        sign: impl FnOnce(&Post) -> Option<Vec<u8>>,
    ) -> Result<bool> {
        let old = board.post(&slot)?;
        if old.as_ref().map_or(&[][..], |old| &old.body) == body {
            return Ok(false);
        }
        let serial = old.as_ref().map_or(1, |old| old.serial.saturating_add(1));
        let mut post = Post { slot, serial, body, signature: None };
        post.signature = sign(&post);
        post.check().map_err(Error::damaged)?;
        self.replace(board, old, &post).map(|()| true)
    }

    fn replace(&mut self, board: &mut dyn Board, old: Option<Post>, new: &Post) -> Result<()> {
        let posts = self.posts + u64::from(old.is_none());
        let freed = old.as_ref().map_or(0, |old| old.body.len() as u64);
        let bytes = self.bytes.saturating_sub(freed) + new.body.len() as u64;
        if posts > MAX_POSTS || bytes > MAX_POSTED_BYTES {
            return Err(Error::protocol("there is too much gossip"));
        }
        (self.posts, self.bytes) = (posts, bytes);
        let sum = self.sums.entry(new.slot.topic).or_default();
        *sum = resummed(*sum, old.map(|old| old.heading().hash).unwrap_or_default(), new.heading().hash);
        board.put_post(new)
    }
}

/// `sum - old + new`, in two halves of 128 bits. With XOR, a few hundred posts could be made to cancel any other.
fn resummed(sum: Hash, old: Hash, new: Hash) -> Hash {
    let mut out = Hash::default();
    for (at, half) in out.0.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let [sum, old, new] = [sum, old, new].map(|hash| u128::from_be_bytes(hash.0.as_chunks().0[at]));
        *half = sum.wrapping_sub(old).wrapping_add(new).to_be_bytes();
    }
    out
}

/// The topics on which we have posts, and a peer with the sums `theirs` has not just the same.
pub fn differing(ours: &Sums, theirs: &Sums) -> BTreeSet<Topic> {
    ours.iter().filter(|(topic, sum)| theirs.get(topic) != Some(sum)).map(|(topic, _)| *topic).collect()
}

/// A body that says `said`. The default is said by withdrawing a post, or by never making one.
pub fn body<T: Cbor + Default + PartialEq>(said: &T) -> Vec<u8> {
    if *said == T::default() { Vec::new() } else { said.encode() }
}

/// What `writer` says on `topic`. A body that is withdrawn, or is no `T`, says nothing.
pub fn said_by<T: Cbor>(posts: &dyn Posts, topic: Topic, writer: WriterId) -> Result<Option<T>> {
    Ok(posts.post(&Slot::of(topic, writer))?.and_then(|post| T::decode(&post.body).ok()))
}

/// What each writer says on `topic`.
pub fn said<T: Cbor>(posts: &dyn Posts, topic: Topic) -> Result<BTreeMap<WriterId, T>> {
    let mut said = BTreeMap::new();
    posts.each_post(topic, &mut |post| {
        if let (Origin::Writer(writer), Ok(body)) = (post.slot.origin, T::decode(&post.body)) {
            said.insert(writer, body);
        }
        Ok(())
    })?;
    Ok(said)
}

/// What a key has signed.
pub struct Signed<T> {
    pub signer: PublicKey,
    pub subject: Vec<u8>,
    pub body: T,
}

/// All that is signed on `topic`, by any key at all.
pub fn signed<T: Cbor>(posts: &dyn Posts, topic: Topic) -> Result<Vec<Signed<T>>> {
    let mut signed = Vec::new();
    posts.each_post(topic, &mut |post| {
        if let (Origin::Key(signer), Ok(body)) = (post.slot.origin, T::decode(&post.body)) {
            signed.push(Signed { signer, subject: post.slot.subject, body });
        }
        Ok(())
    })?;
    Ok(signed)
}

#[cfg(test)]
mod tests;
