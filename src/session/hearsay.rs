//! Posts on their way between two replicas. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::message::{Offer, Part};
use super::offer::{Push, Sender};
use crate::Result;
use crate::causal::WriterId;
use crate::gossip::{Board, Gossip, Heading, Origin, Post, Posts, Slot, Topic, differing};
use crate::ledger::Ledger;

/// A larger post is only named, and sent if it is asked for. That costs a round trip, which a smaller one
/// is not worth.
const UNASKED_BYTES: usize = 2 << 10;
const POSTS_PER_PART: usize = 8;
const HEADINGS_PER_PART: usize = 1024;

pub(super) fn push(posts: &dyn Posts, push: &Push, send: Sender<'_>) -> Result<()> {
    let (mut whole, mut headings) = (Vec::new(), Vec::new());
    for &topic in &push.topics {
        posts.each_post(topic, &mut |post| {
            if push.can_ask && post.body.len() > UNASKED_BYTES {
                headings.push(post.heading());
            } else {
                whole.push(post);
            }
            if whole.len() < POSTS_PER_PART { Ok(()) } else { send(Part::Posts(std::mem::take(&mut whole))) }
        })?;
    }
    if !whole.is_empty() {
        send(Part::Posts(whole))?;
    }
    headings.chunks(HEADINGS_PER_PART).try_for_each(|headings| send(Part::Headings(headings.to_vec())))
}

/// What a peer has told of its posts.
#[derive(Default)]
pub(super) struct Hearsay {
    news: BTreeMap<Slot, Post>,
    /// News that was only named, and must be asked for.
    pub awaited: BTreeSet<Slot>,
    /// Those that we have too.
    pub shared: BTreeSet<Slot>,
}

impl Hearsay {
    pub fn note_heading(&mut self, ours: &dyn Posts, heading: &Heading) -> Result<()> {
        let ours = ours.post(&heading.slot)?;
        if heading.supersedes(ours.as_ref()) {
            self.awaited.insert(heading.slot.clone());
        } else if ours.is_some_and(|ours| ours.heading() == *heading) {
            self.shared.insert(heading.slot.clone());
        }
        Ok(())
    }

    pub fn note_post(&mut self, ours: &dyn Posts, post: Post) -> Result<()> {
        let ours = ours.post(&post.slot)?;
        if ours.as_ref() == Some(&post) {
            self.shared.insert(post.slot);
        } else if post.heading().supersedes(ours.as_ref()) {
            self.news.insert(post.slot.clone(), post);
        }
        Ok(())
    }

    pub fn has_signed_news(&self) -> bool {
        self.news.values().any(|post| post.signature.is_some())
    }

    pub fn news(&self) -> impl Iterator<Item = &Post> {
        self.news.values()
    }

    pub fn absorb(&self, board: &mut dyn Board, gossip: &mut Gossip) -> Result<()> {
        self.news.values().try_for_each(|post| gossip.hear(board, post).map(drop))
    }
}

/// The posts that `writer` has made itself.
pub(super) fn own(posts: &dyn Posts, writer: WriterId) -> Result<Vec<Post>> {
    Topic::all().filter_map(|topic| posts.post(&Slot::of(topic, writer)).transpose()).collect()
}

/// Those of our `offered` posts that the peer has by the end of the round. `shared` is from its push.
pub(super) fn known_there(
    offered: Vec<Post>,
    [ours, theirs]: [&Offer; 2],
    shared: &BTreeSet<Slot>,
) -> Vec<Post> {
    let unlike = differing(&ours.topics, &theirs.topics);
    let known =
        |post: &Post| theirs.takes || !unlike.contains(&post.slot.topic) || shared.contains(&post.slot);
    offered.into_iter().filter(known).collect()
}

/// Takes in what a peer says of itself, and nothing that it says of others. One that is `read_only` could
/// claim any writer's id, so it must not pass for a member.
pub(super) fn hear_own<'p>(
    board: &mut dyn Board,
    ledger: &mut Ledger,
    (peer, read_only): (WriterId, bool),
    posts: impl IntoIterator<Item = &'p Post>,
) -> Result<()> {
    let believed = !read_only || !ledger.members.0.contains_key(&peer);
    let mut own = posts.into_iter().filter(|post| believed && post.slot.origin == Origin::Writer(peer));
    own.try_for_each(|post| ledger.gossip.hear(board, post).map(drop))
}
