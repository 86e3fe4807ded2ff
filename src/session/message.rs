//! What peers say to each other. Each frame is one message; `proto/session.cddl` has their shapes.

use crate::causal::{Commit, Member, Vector, WriterId};
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::dag::{Hash, RelPath};
use crate::folder::apply::Counts;
use crate::folder::pending::Pending;
use crate::folder::select::Scope;
use crate::folder::supply::Request;
use crate::folder::{Notice, Problem};
use crate::gossip::{Heading, Post, Slot, Sums};
use crate::ledger::{Position, Version};

pub const PROTOCOL: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Sync,
    /// Both sides work out what they would change.
    DryRun,
    /// The caller reads the other's ledger, and perhaps some files.
    Compare,
}
cbor_enum!(Purpose { 0 => Sync, 1 => DryRun, 2 => Compare });

/// What the caller wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    pub purpose: Purpose,
    pub allow_mass_delete: bool,
    /// Whether the other side is to take nothing.
    pub pull_only: bool,
    /// The most bytes a second that the other side is to send.
    pub rate: Option<u64>,
    /// The only paths to scan and to change, on both sides.
    pub scope: Scope,
}
cbor_struct!(Open { purpose, allow_mass_delete, pull_only, rate, scope });

impl Open {
    pub const fn plain(purpose: Purpose) -> Self {
        Self { purpose, allow_mass_delete: false, pull_only: false, rate: None, scope: Scope::WHOLE }
    }
}

/// The hashes at the top of a ledger that is not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root {
    pub state: Hash,
    pub content: Hash,
}
cbor_struct!(Root { state, content });

/// One side's snapshot, which it serves until the other is done with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub writer: WriterId,
    pub name: String,
    pub root: Option<Root>,
    pub vector: Vector,
    /// The hash of its members.
    pub gossip: Hash,
    /// The sums of its posts.
    pub topics: Sums,
    /// Whether it has ever synced.
    pub met: bool,
    /// Whether it has nothing to apply, to acknowledge or to collect.
    pub settled: bool,
    /// Whether it will merge the other's snapshot.
    pub takes: bool,
    /// Whether this is only what its scan has saved so far. It then takes nothing.
    pub scanning: bool,
}
cbor_struct!(Offer { writer, name, root, vector, gossip, topics, met, settled, takes, scanning });

/// Some of a snapshot. A run of parts ends with `End`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Commits(Vec<Commit>),
    Members(Vec<(WriterId, Member)>),
    /// Encoded nodes, parents first.
    Nodes(Vec<(Position, Vec<u8>)>),
    End,
    Posts(Vec<Post>),
    /// Posts that are sent only if they are asked for.
    Headings(Vec<Heading>),
}
cbor_enum!(Part { 0 => Commits(commits), 1 => Members(members), 2 => Nodes(nodes), 3 => End, 4 => Posts(posts), 5 => Headings(headings) });

/// Asks for more of a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Want {
    /// All of these writers' commits.
    pub writers: Vec<WriterId>,
    /// Each node that exists at one of these positions, with its whole subtree if the flag is set.
    pub nodes: Vec<(Position, bool)>,
    pub posts: Vec<Slot>,
}
cbor_struct!(Want { writers, nodes, posts });

/// Something for the other side to show its user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    Problem(Problem),
    Notice(Notice),
    /// In a dry run: what would change.
    Planned(Pending),
    /// In a comparison: what is on the disk at a pending path.
    Shown {
        path: RelPath,
        version: Option<Version>,
    },
    /// The sender has rules by which it may lack a file.
    LeavesOut,
    /// In a comparison: the sender ignores this path, and all beneath it.
    Ignored(RelPath),
    /// The sender lacks this many files that it did not ask for, since the other side leaves them out.
    Awaits(u64),
}
cbor_enum!(Note {
    0 => Problem(problem), 1 => Notice(notice), 2 => Planned(pending), 3 => Shown { path, version },
    4 => LeavesOut, 5 => Ignored(path), 6 => Awaits(files),
});

/// Ends a round: all that this side merged and applied is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Done {
    pub root: Hash,
    /// Its acknowledgement.
    pub vector: Vector,
    /// Whether its offer covered the other's.
    pub covers: bool,
    pub counts: Counts,
    pub conflicts: u64,
    /// Whether a new scan on either side would help.
    pub stale: bool,
    /// Whether it asked for content that the other did not hold.
    pub lacking: bool,
    /// How many times it waited for an answer.
    pub round_trips: u64,
    /// Its own posts that the other has not heard.
    pub posts: Vec<Post>,
}
cbor_struct!(Done { root, vector, covers, counts, conflicts, stale, lacking, round_trips, posts });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    MassDelete {
        replica: String,
        deleted: u64,
        of: u64,
    },
    Other(String),
    /// The caller is known, and may not sync.
    Refused(String),
}
cbor_enum!(Failure { 0 => MassDelete { replica, deleted, of }, 1 => Other(reason), 2 => Refused(reason) });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Each side's first, with the same shape in every version of the protocol.
    Hello(u64),
    Open(Open),
    Offer(Offer),
    Part(Part),
    Want(Want),
    Request(Request),
    /// The rest of the frame is the answer to a request.
    Answer,
    Notes(Vec<Note>),
    Done(Done),
    Failed(Failure),
    /// About how many bytes of files will be asked for. It only feeds a progress bar.
    Expect(u64),
    /// Whether its link has room to spare, so that small files are best asked for whole.
    Ample(bool),
}
cbor_enum!(Message {
    0 => Hello(protocol), 1 => Open(open), 2 => Offer(offer), 3 => Part(part), 4 => Want(want),
    5 => Request(request), 6 => Answer, 7 => Notes(notes), 8 => Done(done), 9 => Failed(failure),
    10 => Expect(bytes), 11 => Ample(ample),
});
