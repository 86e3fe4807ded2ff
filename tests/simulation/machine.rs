//! What the simulation needs of a replica, whether its disk is a model or real.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::LazyLock;

use puente::causal::{Dot, WriterId};
use puente::dag::{Hash, RelPath, digest_bytes};
use puente::ledger::{Content, Entry, Memory, Storage, Value};
use puente::session::gather::{Gathered, conclude};
use puente::session::message::{Done, Offer};
use puente::session::offer::Served;
use puente::session::terms::Terms;
use puente::store::State;

use crate::bundles::Post;
use crate::partial::Wish;

/// A value, with a number in place of its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thing {
    Directory,
    File(u8),
    Link(u8),
    Gone,
}

/// File 0 is empty. Most others share one size, and some are large enough to travel as deltas.
pub fn bytes_of(number: u8) -> Vec<u8> {
    let padding = match number % 8 {
        _ if number == 0 => return Vec::new(),
        6 => 2_000,
        7 => 40_000,
        _ => 0,
    };
    [vec![number], vec![b'.'; padding]].concat()
}

static CONTENTS: LazyLock<Vec<Content>> = LazyLock::new(|| {
    let content = |bytes: Vec<u8>| Content { hash: digest_bytes(&bytes).id, size: bytes.len() as u64 };
    (0..=u8::MAX).map(bytes_of).map(content).collect()
});
static NUMBERS: LazyLock<HashMap<Hash, u8>> =
    LazyLock::new(|| CONTENTS.iter().map(|content| content.hash).zip(0..=u8::MAX).collect());

impl Thing {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Directory => Self::Directory,
            Value::File(content) => Self::File(NUMBERS[&content.hash]),
            Value::Symlink(target) => Self::Link(str::from_utf8(target).unwrap().parse().unwrap()),
            Value::Tombstone => Self::Gone,
        }
    }

    pub fn value(self) -> Value {
        match self {
            Self::Directory => Value::Directory,
            Self::File(number) => Value::File(CONTENTS[usize::from(number)]),
            Self::Link(number) => Value::Symlink(number.to_string().into_bytes()),
            Self::Gone => Value::Tombstone,
        }
    }

    pub fn is_leaf(self) -> bool {
        matches!(self, Self::File(_) | Self::Link(_))
    }
}

/// Something on a disk. Only files have an mtime, and links have no mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub thing: Thing,
    pub mode: u16,
    pub mtime: i64,
}

impl Item {
    pub fn new(thing: Thing, mode: u16, mtime: i64) -> Self {
        match thing {
            Thing::File(_) => Self { thing, mode, mtime },
            Thing::Directory => Self { thing, mode, mtime: 0 },
            Thing::Link(_) | Thing::Gone => Self { thing, mode: 0, mtime: 0 },
        }
    }
}

/// A folder as its user sees it, conflict copies included.
pub type Files = BTreeMap<RelPath, Item>;

pub fn path(text: &str) -> RelPath {
    RelPath::parse(text.as_bytes()).unwrap()
}

/// A replica's ledger and state at one moment.
#[derive(Clone)]
pub struct Books {
    pub state: State,
    pub memory: Memory,
}

impl Books {
    pub fn served(&self) -> Served<'_> {
        Served { ledger: &self.state.ledger, nodes: &self.memory, commits: &self.memory, posts: &self.memory }
    }

    /// Whether a sync or a scan has brought this commit here.
    pub fn knows(&self, dot: Dot) -> bool {
        self.memory.commits.contains_key(&dot)
    }

    pub fn entries(&self) -> BTreeMap<RelPath, Entry> {
        let mut entries = BTreeMap::new();
        let mut note = |path, entry: &Entry| {
            entries.insert(path, entry.clone());
            Ok(())
        };
        self.state.ledger.tree(&self.memory).visit(&RelPath::ROOT, &|_| true, &mut note).unwrap();
        entries
    }
}

/// One transaction on a ledger, other than a scan's.
pub enum Update<'a> {
    Introduce(Terms<'a>),
    Merge { terms: Terms<'a>, theirs: &'a Books, gathered: &'a Gathered<'a>, successor: WriterId },
    Conclude([(&'a Offer, &'a Done); 2]),
    Retire(WriterId),
    Collect,
}

impl Update<'_> {
    pub fn run(&self, storage: &mut impl Storage, state: &mut State) -> puente::Result<()> {
        match *self {
            Self::Introduce(terms) => terms.introduce(storage, state),
            Self::Merge { terms, gathered, successor, .. } => {
                terms.make_way(storage, state, successor)?;
                gathered.absorb(storage, &mut state.ledger, &state.author).map(drop)
            }
            Self::Conclude(sides) => {
                conclude(storage, &mut state.ledger, state.author.writer, sides).map(drop)
            }
            Self::Retire(writer) => {
                state.ledger.members.0.entry(writer).and_modify(|member| member.set_retired(true));
                Ok(())
            }
            Self::Collect => state.ledger.collect(storage, state.author.writer).map(drop),
        }
    }
}

/// How a sync goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Whole,
    /// After this many sends, or stages.
    CutAfter(usize),
    /// Each calls the other at the same moment.
    Crossed,
}

pub type WholeSession<M> = fn([&M; 2], Manner);

/// The `unique` arguments stand in for the randomness that a model cannot draw and still replay.
pub trait Machine: Sized {
    /// `None` if sessions can only be run in stages.
    const WHOLE_SESSION: Option<WholeSession<Self>>;
    /// `None` if bundles can only be modelled.
    const POST: Option<Post<Self>> = None;

    fn new(name: &str, unique: u64) -> Self;
    /// A copy of the files and the state, as `cp -a` makes it: with new inodes and ctimes.
    fn restored(&self) -> Self;
    /// A copy that cannot tell that it is one, like a cloned virtual machine. `None` if none can be made.
    fn cloned(&self) -> Option<Self>;

    fn files(&self) -> Files;
    /// The parent is a directory, and the place is free or holds the same kind of thing.
    fn put(&mut self, place: &RelPath, item: Item);
    /// Also removes all that is beneath it.
    fn remove(&mut self, place: &RelPath);
    /// `to` is free.
    fn rename(&mut self, from: &RelPath, to: &RelPath);

    fn books(&self) -> Rc<Books>;
    /// Whether the disk is known to show the whole ledger.
    fn is_applied(&self) -> bool;
    fn scan(&mut self, unique: u64);
    fn update(&mut self, update: &Update<'_>) -> puente::Result<()>;
    /// Fetches from `source`. With a `fuse`, the process dies after about that many steps.
    fn apply(&mut self, source: &Self, fuse: Option<usize>);
    /// Answers the others' intents to drop, as follows each apply.
    fn tend(&mut self);
    /// It follows a scan.
    fn grant(&mut self, wish: &Wish, unique: u64);
}
