//! The values behind `fixtures/`.

use std::fmt::Debug;

use puente::causal::{Author, Commit, Dot, Member, Members, Vector, WriterId};
use puente::dag::cbor::Reader;
use puente::dag::delta::{self, Signature};
use puente::dag::{Cbor, Chunk, Domain, Invalid, Name, Recipe, RelPath, digest_bytes};
use puente::folder::apply::{Action, Change, Counts, Site};
use puente::folder::history::{Event, Occasion};
use puente::folder::pending::{Effect, Pending};
use puente::folder::record::{ConflictCopy, CopyName, Record, Shown};
use puente::folder::supply::{Piece, Request};
use puente::folder::sys::Fingerprint;
use puente::folder::{Cause, Notice, Problem};
use puente::ledger::{
    Content, Edits, Entry, Fact, Ledger, Making, Memory, Mode, Node, Position, Timestamp, Value, Version,
};
use puente::replica::identity::PublicId;
use puente::replica::ticket::{Secret, Ticket};
use puente::session::message::{Done, Failure, Message, Note, Offer, Open, PROTOCOL, Part, Purpose, Want};
use puente::store::{BatchId, State};

use crate::rig::forgery::{self, Forgery, content};
use crate::rig::noise;

const WRITER: WriterId = WriterId(0x0123_4567_89ab_cdef);
const TIME: Timestamp = Timestamp { seconds: 1_700_000_000, nanos: 123_456_789 };
const PRINT: Fingerprint = Fingerprint { size: 5, mtime: TIME, ctime: TIME, inode: 4242, mode: 0o644 };

pub struct Sample {
    /// `RULE.CASE`, or just the rule.
    pub name: &'static str,
    pub bytes: Vec<u8>,
    /// Decodes, and encodes again.
    pub recode: fn(&[u8]) -> Result<Vec<u8>, Invalid>,
}

impl Sample {
    pub fn rule(&self) -> &'static str {
        self.name.split('.').next().unwrap()
    }
}

fn raw<T: Cbor>(name: &'static str, bytes: &[u8]) -> Sample {
    Sample { name, bytes: bytes.into(), recode: |bytes| T::decode(bytes).map(|value| value.encode()) }
}

pub fn sample<T: Cbor + PartialEq + Debug>(name: &'static str, value: T) -> Sample {
    assert_eq!(T::decode(&value.encode()).as_ref(), Ok(&value));
    raw::<T>(name, &value.encode())
}

pub fn name(text: &str) -> Name {
    Name::new(text.as_bytes()).unwrap()
}

fn path(text: &str) -> RelPath {
    RelPath::parse(text.as_bytes()).unwrap()
}

fn hello() -> Version {
    Version { value: Value::File(content(b"hello")), mode: 0o644, mtime: TIME }
}

pub fn recipe() -> Recipe {
    digest_bytes(&[noise(300_000), vec![0; 200_000], noise(1000)].concat()).recipe.unwrap()
}

/// One commit that writes every kind of value, and a directory that is large enough to split.
pub fn ledger() -> (State, Memory) {
    let mut state = State::new(Author { writer: WRITER, name: "web1".into(), last: None }, 99);
    let (mut memory, mut edits) = (Memory::default(), Edits::default());
    let directory = Version { mode: 0o755, ..Version::bare(Value::Directory) };
    let link = Version::bare(Value::Symlink("hello.txt".into()));
    let top = [("hello.txt", hello()), ("link", link), ("gone", Version::ABSENT), ("many", directory)];
    edits.add(&RelPath::ROOT, top.map(|(text, version)| (name(text), version)));
    edits.add(&path("many"), (0..65).map(|number| (name(&number.to_string()), hello())));
    let commit = state.author.next(Domain::Local.hash(b"golden"), TIME.seconds);
    let written = Ledger::write(
        &mut state.ledger,
        &mut memory,
        &mut state.author,
        &commit,
        edits,
        |_, _, entry, version| {
            entry.register.write(commit.dot, &[], version.value.clone());
            entry.register.write_mode(commit.dot, &version, None);
            entry.register.write_mtime(commit.dot, &version);
        },
    );
    assert!(written.unwrap());
    let member = Member { name: "web1".into(), acknowledged: state.ledger.vector.clone(), standing: 2 };
    state.ledger.members = Members([(WRITER, member)].into());
    state.placing.push(BatchId { number: 1_700_000_000_000_000, mount: path("mnt/usb") });
    state.mounts.insert(path("mnt/usb"));
    (state, memory)
}

pub fn valid() -> Vec<Sample> {
    let (state, memory) = ledger();
    [of_files(), stored(&state, &memory), batch(), messages(&state, &memory), crate::bundles::records(&state)]
        .into_iter()
        .flatten()
        .collect()
}

fn of_files() -> Vec<Sample> {
    let (recipe, base, mut delta) = (recipe(), noise(4096), Vec::new());
    // The halves change places. That takes no literals, so the delta is one item.
    delta::encode(&Signature::of(&base[..3840]), &[&base[1920..3840], &base[..1920]].concat(), &mut delta);
    let one_item = |bytes: &[u8]| Reader(bytes).count_items(usize::MAX).map(|_| bytes.to_vec());
    vec![
        raw::<(u64, Vec<Chunk>)>("chunk-list", recipe.lists().get(&recipe.id()).unwrap()),
        sample("recipe", recipe),
        sample("signature", Signature::of(&base)),
        Sample { name: "delta", bytes: delta, recode: one_item },
    ]
}

fn record() -> Record {
    let at = CopyName { name: name("hello.txt.conflict-web2-1a2b.deleted"), aside: Some(RelPath::ROOT) };
    let copy = ConflictCopy { at, shown: Shown::absent() };
    Record { main: Some(Shown::new(hello(), PRINT, true)), copies: vec![copy] }
}

/// A leaf with a file that one replica wrote and another edited.
fn edited() -> Node {
    let (mut entry, old, new) = (Entry::default(), hello().value, Value::File(content(b"edited")));
    let [first, second] = [1, 2].map(|writer| Dot { writer: WriterId(writer), counter: 1, stamp: writer });
    entry.register.write(first, &[], old.clone());
    let ancestry = entry.register.ancestry_for(second, &new, &[&old], Making::Edit);
    entry.register.write_descendant(second, &[old], new, ancestry);
    Node::Leaf(vec![(name("hello.txt"), entry)])
}

fn stored(state: &State, memory: &Memory) -> Vec<Sample> {
    let (id, secret) = (PublicId([7; 32]), Secret([9; 16]));
    vec![
        raw::<Node>("node.leaf", &memory.nodes[&Position::ROOT]),
        raw::<Node>("node.split", &memory.nodes[&Position::of(path("many"))]),
        sample("node.edited", edited()),
        sample("commit", memory.commits.values().next().unwrap().clone()),
        sample("state", state.clone()),
        sample("page", vec![(name("hello.txt"), record())]),
        sample("fingerprint", PRINT),
        sample("holder", (content(b"hello"), path("dir/hello.txt"))),
        sample("ticket", Ticket { id, name: "web1".into(), addresses: vec!["[::1]:7420".into()], secret }),
    ]
}

fn batch() -> Vec<Sample> {
    let (shown, copy) = (Shown::new(hello(), PRINT, false), Some(record().copies[0].at.clone()));
    let actions = vec![
        Action::Put { copy: None, slot: Some(0), shown: shown.clone() },
        Action::Remove { copy, slot: 1 },
        Action::Move { from: path("old/hello.txt"), shown },
        Action::Adjust(hello()),
        Action::Forget,
    ];
    let site = Site { path: path("dir"), inode: 4241, mode: 0o755, mtime: None };
    let event = Event {
        merged: false,
        name: name("hello.txt"),
        copy: None,
        before: Some(hello()),
        after: Some(Value::Tombstone.id()),
        slot: Some(0),
        moved_from: None,
    };
    vec![
        sample("occasion", Occasion { id: 1_700_000_000_000_000, peer: "web2".into() }),
        sample(
            "group",
            (site, vec![Change { name: name("hello.txt"), record: record(), actions, merged: false }]),
        ),
        sample("events", (path("dir"), vec![event])),
    ]
}

fn notes() -> Vec<Note> {
    use Cause::*;
    let causes =
        [Unreadable("denied".into()), Unwritable("denied".into()), Unmounted, KeepsChanging, Changed];
    let causes = causes.into_iter().chain([
        NameTaken,
        NoSpace,
        NotHeld,
        WrongBytes,
        Interrupted,
        Rotten,
        Excluded,
        Occupied,
    ]);
    let notices = [
        Notice::Special(path("f")),
        Notice::Restored,
        Notice::Forked("web2".into()),
        Notice::LinkSplit(path("f")),
        Notice::NotKept(2),
    ];
    let effects =
        [Effect::Create, Effect::Update, Effect::Delete, Effect::Adjust, Effect::Conflict, Effect::Resolve];
    (causes.map(|cause| Note::Problem(Problem { path: path("f"), cause })))
        .chain(notices.map(Note::Notice))
        .chain(effects.map(|effect| Note::Planned(Pending { path: path("f"), effect })))
        .chain([Some(hello()), None].map(|version| Note::Shown { path: path("f"), version }))
        .collect()
}

fn messages(state: &State, memory: &Memory) -> Vec<Sample> {
    let Ledger { vector, members, .. } = state.ledger.clone();
    let open = |purpose| Message::Open(Open::plain(purpose));
    let whole = Piece::new(name("hello.txt"), content(b"hello"), 0, 5);
    let pieces = vec![whole.clone(), Piece { base: Some(Signature::of(b"jello")), ..whole }];
    let large = Content { hash: recipe().id(), size: recipe().size() };
    let lists = Request::Lists { path: path("dir/large"), content: large, lists: vec![large.hash] };
    let nodes = vec![(Position::ROOT, false), (Position::of(path("many")).part(10), true)];
    let done = Done {
        root: state.ledger.state_hash(),
        vector,
        covers: true,
        counts: Counts { created: 1, updated: 2, deleted: 3, moved: 4, merged: 5, copied: 1, absorbed: 1 },
        conflicts: 5,
        stale: false,
        lacking: true,
        round_trips: 6,
        posts: Vec::new(),
    };
    let mass_delete = Failure::MassDelete { replica: "web1".into(), deleted: 900, of: 1000 };
    let messages = [
        ("message.hello", Message::Hello(PROTOCOL)),
        ("message.open-sync", open(Purpose::Sync)),
        ("message.open-dry-run", open(Purpose::DryRun)),
        ("message.open-compare", open(Purpose::Compare)),
        ("message.offer", Message::Offer(Offer::of(&state.ledger, &state.author, true, true))),
        ("message.commits", Message::Part(Part::Commits(memory.commits.values().cloned().collect()))),
        ("message.members", Message::Part(Part::Members(members.0.into_iter().collect()))),
        ("message.nodes", Message::Part(Part::Nodes(memory.nodes.clone().into_iter().take(1).collect()))),
        ("message.end", Message::Part(Part::End)),
        ("message.want", Message::Want(Want { writers: vec![WRITER], nodes, posts: Vec::new() })),
        ("message.pieces", Message::Request(Request::Pieces { dir: path("dir"), pieces })),
        ("message.lists", Message::Request(lists)),
        ("message.answer", Message::Answer),
        ("message.notes", Message::Notes(notes())),
        ("message.done", Message::Done(done)),
        ("message.mass-delete", Message::Failed(mass_delete)),
        ("message.failed", Message::Failed(Failure::Other("the disk is full".into()))),
        ("message.expect", Message::Expect(1 << 30)),
        ("message.ample", Message::Ample(true)),
    ];
    messages.into_iter().map(|(name, message)| sample(name, message)).collect()
}

/// Each with some words of the reason that it must be refused for.
pub fn invalid() -> Vec<(Sample, &'static str)> {
    let node = |name, forgery: Forgery| raw::<Node>(name, &forgery.nodes[&forgery.root]);
    let named = |name| Forgery::of(name, forgery::directory());
    let setuid = Forgery::of("sh", vec![Fact::FileMode(Mode { bits: 0o4755, flipped: 0 })]);
    let mut unsorted = Forgery::default();
    unsorted.leaf(["b", "a"].map(|name| (name, forgery::directory(), None)).into());
    let dots = [2, 1].map(|counter| Dot { writer: WRITER, counter, stamp: 0 });
    let not_utf8 = [&[0x84][..], &dots[1].encode(), &[0, 0x61, 0xff, 0]].concat();
    let tiny_chunks = vec![Chunk { len: 1, hash: Some(Default::default()) }; 2];
    vec![
        (raw::<Message>("message.long-integer", &[0x82, 0, 0x18, 1]), "shortest form"),
        (raw::<Message>("message.long-array", &[0x98, 2, 0, 1]), "shortest form"),
        (raw::<Message>("message.indefinite", &[0x9f, 0, 1, 0xff]), "indefinite"),
        (raw::<Message>("message.tagged", &[0x82, 0, 0xc1, 1]), "expected an integer"),
        (raw::<Message>("message.float", &[0x82, 0, 0xf9, 0x3c, 0]), "expected an integer"),
        (raw::<Message>("message.map", &[0xa1, 0, 1]), "expected an array"),
        (raw::<Message>("message.cut-short", &[0x82, 0]), "cut short"),
        (raw::<Message>("message.trailing-byte", &[0x82, 0, 1, 0]), "bytes follow"),
        (raw::<Message>("message.extra-field", &[0x83, 0, 1, 0]), "unknown kind"),
        (node("node.dot-dot", named("..")), "not a file name"),
        (node("node.slash", named("a/b")), "slash"),
        (node("node.state-directory", named(".puente")), "reserved"),
        (node("node.setuid", setuid), "setuid"),
        (node("node.unsorted", unsorted), "out of order"),
        (node("node.unused-dot", Forgery::of("a", Vec::new())), "dots are not canonical"),
        (raw::<Vector>("vector.unsorted", &dots.to_vec().encode()), "out of order"),
        (raw::<Commit>("commit.not-utf8", &not_utf8), "not UTF-8"),
        (raw::<Recipe>("recipe.tiny-chunks", &tiny_chunks.encode()), "under 16 KiB"),
        (raw::<Signature>("signature.no-tags", &[0x83, 1, 0x10, 0x40]), "one tag for each piece"),
    ]
}
