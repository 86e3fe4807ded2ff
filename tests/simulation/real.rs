//! A replica in a temporary directory, with the real store, scan, apply and session threads.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use parking_lot::Mutex;
use puente::Error;
use puente::carry::Errands;
use puente::dag::{Name, RelPath, STATE_DIR};
use puente::folder::history::Occasion;
use puente::folder::select::pins;
use puente::folder::supply::{Provider, Request, Supplier};
use puente::folder::{Folder, Progress, Rules, STORE_FILE, Work};
use puente::gossip::{Board, Posts};
use puente::ledger::{Memory, Position, descend};
use puente::session::stream::{Capacity, Sink, Stream};
use puente::session::{self, Options, Party, Report};
use puente::store::{Durability, Rows, Table};
use puente::transport::pipe;
use tempfile::TempDir;

use crate::bundles::{Post, REAL_POST};
use crate::machine::{Books, Files, Item, Machine, Manner, Thing, Update, WholeSession, bytes_of};
use crate::partial::Wish;

pub struct Real {
    folder: Folder,
    pub rules: Rules,
    pub dir: TempDir,
}

impl Real {
    /// `make_state` fills in `.puente`.
    fn open(make_state: impl FnOnce(&Path)) -> Self {
        // Flushes cost nothing in memory, and nothing here cuts the power.
        let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        fs::create_dir(dir.path().join(STATE_DIR)).unwrap();
        make_state(dir.path());
        Self { folder: Folder::open(dir.path(), &[]).unwrap(), rules: Rules::default(), dir }
    }

    fn work<T>(&self, job: impl FnOnce(&Work<'_>) -> puente::Result<T>) -> puente::Result<T> {
        job(&self.folder.work(&self.rules, &Progress::default())?)
    }

    fn at(&self, place: &RelPath) -> PathBuf {
        self.dir.path().join(OsStr::from_bytes(&place.to_bytes()))
    }

    fn list(&self, dir: &RelPath, files: &mut Files) {
        for found in fs::read_dir(self.at(dir)).unwrap().map(Result::unwrap) {
            if found.file_name() == STATE_DIR {
                continue;
            }
            let place = dir.join(&Name::new(found.file_name().as_bytes()).unwrap());
            let metadata = found.metadata().unwrap();
            let thing = if metadata.is_dir() {
                self.list(&place, files);
                Thing::Directory
            } else if metadata.is_symlink() {
                Thing::Link(fs::read_link(found.path()).unwrap().to_str().unwrap().parse().unwrap())
            } else {
                let bytes = fs::read(found.path()).unwrap();
                let number = bytes.first().copied().unwrap_or(0);
                assert!(bytes == bytes_of(number), "{place} is not a whole version");
                Thing::File(number)
            };
            files.insert(place, Item::new(thing, metadata.mode() as u16 & 0o7777, metadata.mtime()));
        }
    }

    pub fn party<'a>(&'a self, progress: &'a Progress) -> Party<'a> {
        Party { folder: &self.folder, rules: &self.rules, progress, peer: "peer" }
    }

    /// Calls `other`. With a `fuse`, the stream is cut after that many sends.
    pub fn call(&self, other: &Self, fuse: Option<usize>) -> [puente::Result<Report>; 2] {
        let left = Arc::new(AtomicUsize::new(fuse.unwrap_or(usize::MAX)));
        let fused = |stream: Stream| {
            let sink = FusedSink { sink: stream.sink, left: left.clone(), cut: stream.cut.clone() };
            Stream { sink: Box::new(sink), ..stream }
        };
        let (ours, theirs) = pipe::pair();
        let (ours, theirs) = (fused(ours), fused(theirs));
        let progress: [Progress; 2] = Default::default();
        let (caller, answerer) = (self.party(&progress[0]), other.party(&progress[1]));
        std::thread::scope(|scope| {
            let answered = scope.spawn(|| session::answer(&answerer, false, theirs));
            let options = Options { allow_mass_delete: true, ..Options::default() };
            [session::call(&caller, options, || Ok(ours)), answered.join().unwrap()]
        })
    }
}

struct FusedSink {
    sink: Box<dyn Sink>,
    left: Arc<AtomicUsize>,
    cut: Arc<dyn Fn() + Send + Sync>,
}

impl Sink for FusedSink {
    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        if self.left.fetch_sub(1, Relaxed) == 0 {
            (self.cut)();
        }
        self.sink.send(bytes)
    }

    fn capacity(&self) -> Capacity {
        self.sink.capacity()
    }
}

/// Supplies content straight from a folder, and fails after some answers.
struct Neighbour<'a> {
    folder: &'a Folder,
    asked: Mutex<VecDeque<Request>>,
    left: Mutex<usize>,
}

impl Supplier for Neighbour<'_> {
    fn ask(&self, request: Request) -> puente::Result<()> {
        self.asked.lock().push_back(request);
        Ok(())
    }

    fn answer(&self) -> puente::Result<Bytes> {
        let (mut left, mut answer) = (self.left.lock(), Vec::new());
        *left = left.checked_sub(1).ok_or(Error::Disconnected(io::ErrorKind::BrokenPipe.into()))?;
        let request = self.asked.lock().pop_front().unwrap();
        Provider::default().answer(self.folder, &request, &mut answer).map(|_| answer.into())
    }

    /// Sessions over a pipe are local, so this is what exercises deltas.
    fn is_local(&self) -> bool {
        false
    }
}

/// Only a blown fuse may fail.
fn expect_success<T>(result: puente::Result<T>, fuse: Option<usize>) {
    match result {
        Err(Error::Disconnected(_)) if fuse.is_some() => {}
        result => drop(result.unwrap()),
    }
}

impl Machine for Real {
    const POST: Option<Post<Self>> = Some(REAL_POST);
    const WHOLE_SESSION: Option<WholeSession<Self>> = Some(|[a, b], manner| {
        let call = |caller: &Self, answerer, fuse| {
            caller.call(answerer, fuse).into_iter().for_each(|result| expect_success(result, fuse));
        };
        match manner {
            Manner::Whole => call(a, b, None),
            Manner::CutAfter(sends) => call(a, b, Some(sends)),
            Manner::Crossed => std::thread::scope(|scope| {
                scope.spawn(|| call(b, a, None));
                call(a, b, None);
            }),
        }
    });

    fn new(name: &str, _unique: u64) -> Self {
        Self::open(|dir| Folder::create(dir, name).unwrap())
    }

    fn restored(&self) -> Self {
        self.folder.store.write(Durability::Now, |_, _| Ok(())).unwrap();
        let store = |dir: &Path| dir.join(STATE_DIR).join(STORE_FILE);
        let mut copy = Self::open(|dir| _ = fs::copy(store(self.dir.path()), store(dir)).unwrap());
        self.files().into_iter().for_each(|(place, item)| copy.put(&place, item));
        copy
    }

    fn cloned(&self) -> Option<Self> {
        None
    }

    fn files(&self) -> Files {
        let mut files = Files::new();
        self.list(&RelPath::ROOT, &mut files);
        files
    }

    fn put(&mut self, place: &RelPath, item: Item) {
        let at = self.at(place);
        match item.thing {
            Thing::Directory => fs::create_dir_all(&at).unwrap(),
            Thing::File(number) => {
                fs::write(&at, bytes_of(number)).unwrap();
                let mtime = UNIX_EPOCH + Duration::from_secs(item.mtime as u64);
                File::open(&at).unwrap().set_modified(mtime).unwrap();
            }
            Thing::Link(number) => {
                self.remove(place);
                return symlink(number.to_string(), at).unwrap();
            }
            Thing::Gone => unreachable!("absence is not put"),
        }
        fs::set_permissions(at, Permissions::from_mode(item.mode.into())).unwrap();
    }

    fn remove(&mut self, place: &RelPath) {
        let at = self.at(place);
        if let Ok(metadata) = at.symlink_metadata() {
            if metadata.is_dir() { fs::remove_dir_all(at) } else { fs::remove_file(at) }.unwrap();
        }
    }

    fn rename(&mut self, from: &RelPath, to: &RelPath) {
        fs::rename(self.at(from), self.at(to)).unwrap();
    }

    fn books(&self) -> Rc<Books> {
        let (view, mut memory) = (self.folder.store.view().unwrap(), Memory::default());
        let ledger = &view.state.ledger;
        if let Some(root) = &ledger.root {
            let mut keep = |at: &Position, _: &_, bytes| {
                memory.nodes.insert(at.clone(), bytes);
                Ok(())
            };
            descend(&view, Position::ROOT, root, &|_| true, &mut keep).unwrap();
        }
        for writer in ledger.vector.writers() {
            let commits = ledger.lineage(&view).beyond(writer, std::iter::empty()).unwrap();
            memory.commits.extend(commits.into_iter().map(|commit| (commit.dot, commit)));
        }
        for &topic in ledger.gossip.sums.keys() {
            view.each_post(topic, &mut |post| memory.put_post(&post)).unwrap();
        }
        Rc::new(Books { state: view.state.clone(), memory })
    }

    fn is_applied(&self) -> bool {
        !self.folder.store.view().unwrap().any(Table::Touched, &[]).unwrap()
    }

    fn scan(&mut self, _unique: u64) {
        assert_eq!(self.work(|work| work.scan(true)).unwrap().problems, []);
    }

    fn update(&mut self, update: &Update<'_>) -> puente::Result<()> {
        self.work(|work| work.folder.store.write(Durability::Now, |txn, state| update.run(txn, state)))
    }

    fn apply(&mut self, source: &Self, fuse: Option<usize>) {
        let asked = Default::default();
        let supplier = Neighbour { folder: &source.folder, asked, left: fuse.unwrap_or(usize::MAX).into() };
        expect_success(self.work(|work| work.apply(Some(&supplier), &Occasion::now("peer"))), fuse);
    }

    fn tend(&mut self) {
        self.work(|work| work.tend(None)).unwrap();
    }

    fn grant(&mut self, wish: &Wish, _unique: u64) {
        if let Wish::Want(wants) = wish {
            self.rules.wants = wants.clone();
        }
        let view = self.folder.store.view().unwrap();
        let intents = Errands::read(&view, &view.state).unwrap().intents;
        let granted = self.work(|work| match wish {
            Wish::Want(_) => Ok(()),
            Wish::Intend(top) => work.intend_to_drop(top).map(drop),
            Wish::Drop => intents.iter().try_for_each(|intent| work.drop_confirmed(&intent.top).map(drop)),
            Wish::Withdraw => work.withdraw_intents(&RelPath::ROOT).map(drop),
            Wish::Get => work.folder.store.write(Durability::Now, |txn, _| {
                let pinned = txn.keys(Table::Pins, &[])?;
                pinned.iter().try_for_each(|key| pins::set(txn, &RelPath::from_sort_key(key).unwrap(), None))
            }),
        });
        granted.unwrap();
    }
}
