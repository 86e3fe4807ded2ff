//! A ledger in memory, and random histories of three of them.

use std::ops::Range;

use proptest::prelude::*;
use puente::causal::{Author, WriterId};
use puente::dag::{Domain, Name, RelPath};
use puente::ledger::{Content, Edits, Ledger, MAX_LEAF, Memory, Position, Snapshot, Value, Version, descend};

#[derive(Clone, Debug)]
pub struct Replica {
    pub ledger: Ledger,
    pub memory: Memory,
    pub author: Author,
}

/// Replicas are equal if they would tell a peer the same.
impl PartialEq for Replica {
    fn eq(&self, other: &Self) -> bool {
        self.ledger == other.ledger
            && self.memory.nodes == other.memory.nodes
            && self.memory.commits == other.memory.commits
    }
}

pub fn file(number: u8) -> Value {
    Value::File(Content { hash: Domain::Chunk.hash(&[number]), size: 1 })
}

pub fn name(number: usize) -> Name {
    Name::new(format!("n{number}").as_bytes()).unwrap()
}

impl Replica {
    pub fn new(writer: u64) -> Self {
        let author = Author { writer: WriterId(writer), name: format!("r{writer}"), last: None };
        Self { ledger: Ledger::default(), memory: Memory::default(), author }
    }

    /// One commit, which gives each of `names` in `dir` this value in place of all that it had.
    pub fn write(&mut self, dir: &RelPath, names: impl IntoIterator<Item = usize>, value: &Value) {
        let names: Vec<_> = names.into_iter().map(name).collect();
        let change = ((dir.clone(), names.clone()), (value.clone(), self.ledger.state_hash()));
        let commit = self.author.next(Domain::Stamp.hash(&puente::dag::Cbor::encode(&change)), 0);
        let (mut edits, version) =
            (Edits::default(), Version { mode: 0o644, ..Version::bare(value.clone()) });
        edits.add(dir, names.into_iter().map(|name| (name, ())));
        let written =
            self.ledger.write(&mut self.memory, &mut self.author, &commit, edits, |_, _, entry, ()| {
                let superseded: Vec<_> = entry.register.values().cloned().collect();
                entry.register.write(commit.dot, &superseded, value.clone());
                entry.register.write_mode(commit.dot, &version, None);
                entry.register.write_mtime(commit.dot, &version);
            });
        written.unwrap();
    }

    /// With no members to wait for, every tombstone goes.
    pub fn collect(&mut self) {
        self.ledger.collect(&mut self.memory, self.author.writer).unwrap();
    }

    pub fn merged(&self, other: &Self) -> Self {
        let Self { ledger, memory, .. } = other;
        let snapshot = Snapshot {
            root: ledger.root.as_ref(),
            vector: &ledger.vector,
            nodes: memory,
            commits: &memory.commits,
        };
        let mut merged = self.clone();
        merged.ledger.merge(&mut merged.memory, &snapshot).unwrap();
        merged
    }

    /// The positions of the nodes under the root, in order.
    pub fn reachable(&self) -> Vec<Position> {
        let mut positions = Vec::new();
        let mut note = |at: &Position, _: &_, _| {
            positions.push(at.clone());
            Ok(())
        };
        if let Some(root) = &self.ledger.root {
            descend(&self.memory, Position::ROOT, root, &|_| true, &mut note).unwrap();
        }
        positions.sort();
        positions
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    Write {
        dir: RelPath,
        names: Range<usize>,
        value: Value,
    },
    Merge {
        from: usize,
    },
    Collect,
    /// It becomes a copy of another, writer id and all.
    Clone {
        from: usize,
    },
}

fn event() -> impl Strategy<Value = Event> {
    let dir = prop::sample::select(vec![RelPath::ROOT, RelPath::ROOT.join(&name(MAX_LEAF - 1))]);
    // Most runs of names end near the size at which a directory splits.
    let names = prop_oneof![
        3 => (MAX_LEAF - 4..MAX_LEAF + 2, 1..6usize).prop_map(|(first, len)| first..first + len),
        2 => (MAX_LEAF - 2..MAX_LEAF + 3).prop_map(|end| 0..end),
    ];
    let value = prop_oneof![
        4 => (0..3u8).prop_map(file),
        4 => Just(Value::Tombstone),
        1 => Just(Value::Directory),
        1 => Just(Value::Symlink(b"target".to_vec())),
    ];
    prop_oneof![
        8 => (dir, names, value).prop_map(|(dir, names, value)| Event::Write { dir, names, value }),
        4 => (0..3usize).prop_map(|from| Event::Merge { from }),
        2 => Just(Event::Collect),
        1 => (0..3usize).prop_map(|from| Event::Clone { from }),
    ]
}

/// Each event with the replica that it happens to.
pub fn history() -> impl Strategy<Value = Vec<(usize, Event)>> {
    prop::collection::vec((0..3usize, event()), 1..20)
}

pub fn play(history: &[(usize, Event)]) -> [Replica; 3] {
    let mut replicas = [1, 2, 3].map(Replica::new);
    for (who, event) in history.iter().cloned() {
        match event {
            Event::Write { dir, names, value } => replicas[who].write(&dir, names, &value),
            Event::Merge { from } => replicas[who] = replicas[who].merged(&replicas[from]),
            Event::Collect => replicas[who].collect(),
            Event::Clone { from } => replicas[who] = replicas[from].clone(),
        }
    }
    replicas
}
