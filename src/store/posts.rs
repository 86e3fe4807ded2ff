//! The gossip's posts as rows.

use super::Txn;
use super::rows::{HasTable, Rows, Table, decode};
use crate::Result;
use crate::dag::Cbor;
use crate::gossip::{Board, Post, Posts, Slot, Topic};

fn slot_key(slot: &Slot) -> Vec<u8> {
    [&slot.topic.0.to_be_bytes()[..], &slot.origin.encode(), &slot.subject].concat()
}

impl<T: HasTable> Posts for T {
    fn post(&self, slot: &Slot) -> Result<Option<Post>> {
        self.value(Table::Posts, &slot_key(slot))
    }

    fn each_post(&self, topic: Topic, visit: &mut dyn FnMut(Post) -> Result<()>) -> Result<()> {
        self.each(Table::Posts, &topic.0.to_be_bytes(), |_, post| visit(decode(post)?))
    }
}

impl Board for Txn<'_> {
    fn put_post(&mut self, post: &Post) -> Result<()> {
        self.put(Table::Posts, &slot_key(&post.slot), &post.encode())
    }
}
