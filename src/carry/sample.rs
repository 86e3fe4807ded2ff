//! A small ledger for tests.

use super::Known;
use crate::causal::{Author, WriterId};
use crate::dag::{Hash, RelPath};
use crate::ledger::{Content, Edits, Memory, Value};
use crate::store::State;

pub struct Sample {
    pub paths: Vec<String>,
    state: State,
    memory: Memory,
}

pub fn path(text: &str) -> RelPath {
    RelPath::parse(text.as_bytes()).unwrap()
}

pub fn content(size: u64) -> Content {
    Content { hash: Hash::default(), size }
}

impl Sample {
    pub fn of(paths: impl Iterator<Item = String>) -> Self {
        let (paths, mut memory, mut edits) = (Vec::from_iter(paths), Memory::default(), Edits::default());
        let mut state = State::new(Author { writer: WriterId(1), name: "a".into(), last: None }, 0);
        for (dir, name) in paths.iter().filter_map(|text| path(text).split()) {
            edits.add(&dir, [(name, ())]);
        }
        let commit = state.author.next(Hash::default(), 0);
        let written =
            state.ledger.write(&mut memory, &mut state.author, &commit, edits, |_, _, entry, ()| {
                entry.register.write(commit.dot, &[], Value::File(content(1)));
            });
        written.unwrap();
        Self { paths, state, memory }
    }

    pub fn known(&self) -> Known<'_> {
        Known::new(&self.state, &self.memory)
    }
}
