//! What one replica knows at one moment.

use crate::Result;
use crate::causal::{Commits, Dot, Lineage, WriterId};
use crate::dag::RelPath;
use crate::gossip::Posts;
use crate::ledger::{Content, Entry, Ledger, Nodes, Tree, Value};
use crate::store::{State, View};

#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub me: WriterId,
    pub ledger: &'a Ledger,
    pub nodes: &'a dyn Nodes,
    pub commits: &'a dyn Commits,
    pub posts: &'a dyn Posts,
}

/// One live version of a file.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub path: &'a RelPath,
    pub entry: &'a Entry,
    pub content: Content,
}

impl<'a> From<&'a View> for Known<'a> {
    fn from(view: &'a View) -> Self {
        Self::new(&view.state, view)
    }
}

impl<'a> Known<'a> {
    pub fn new(state: &'a State, rows: &'a (impl Nodes + Commits + Posts)) -> Self {
        Self { me: state.author.writer, ledger: &state.ledger, nodes: rows, commits: rows, posts: rows }
    }

    pub fn tree(&self) -> Tree<'a> {
        self.ledger.tree(self.nodes)
    }

    pub fn lineage(&self) -> Lineage<'a> {
        self.ledger.lineage(self.commits)
    }

    /// Whether `writer` is a member that is not retired.
    pub fn is_active(&self, writer: WriterId) -> bool {
        self.ledger.members.0.get(&writer).is_some_and(|member| !member.is_retired())
    }

    /// A replica that only reads from us is no member, and is known by its id alone.
    pub fn is_retired(&self, writer: WriterId) -> bool {
        self.ledger.members.0.get(&writer).is_some_and(|member| member.is_retired())
    }

    /// Visits the live versions of the files at and beneath `top`.
    pub fn each_live(&self, top: &RelPath, mut visit: impl FnMut(Live<'_>) -> Result<()>) -> Result<()> {
        self.tree().visit(top, &|link| link.tally.files > 0, &mut |path, entry| {
            Live::all(&path, entry).try_for_each(&mut visit)
        })
    }
}

impl<'a> Live<'a> {
    pub fn all(path: &'a RelPath, entry: &'a Entry) -> impl Iterator<Item = Self> {
        entry.values().filter_map(Value::content).map(move |content| Self { path, entry, content })
    }

    /// The commits that wrote it.
    pub fn dots(self) -> impl Iterator<Item = Dot> {
        let writes = self.entry.register.writes();
        writes.filter(move |(value, _)| value.content() == Some(self.content)).map(|(_, dot)| dot)
    }
}
