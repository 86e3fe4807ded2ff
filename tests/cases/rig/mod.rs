//! What these tests need beyond `support`: every way of calling, whole trees, disks, and a hand on the
//! binary's system calls.

mod disk;
mod intercept;
mod thread;
mod tree;

pub use disk::{Disk, Loss};
pub use intercept::{Call, Verdict, at_first, intercept};
use serde_json::Value;
pub use thread::{as_ordinary_user, with_own_mounts};
pub use tree::{Inspect, Node, Tree, noise};

use crate::support::{Folder, Run, World};

/// Who calls whom, and over what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    pub a_calls: bool,
    pub served: bool,
}

impl Way {
    pub const LOCAL: Self = Self { a_calls: true, served: false };
    pub const SERVED: Self = Self { a_calls: true, served: true };
    pub const ALL: [Self; 4] = [
        Self::LOCAL,
        Self::SERVED,
        Self { a_calls: false, served: false },
        Self { a_calls: false, served: true },
    ];
}

pub struct Pair {
    pub a: Folder,
    pub b: Folder,
    pub way: Way,
    pub world: World,
}

/// Plays `story` once for each way of calling, on two replicas that both hold `files`.
pub fn each_way(files: &[(&str, &str)], story: impl Fn(&Pair)) {
    for way in Way::ALL {
        println!("{way:?}");
        story(&Pair::new(&World::new(), way, files));
    }
}

impl Pair {
    pub fn new(world: &World, way: Way, files: &[(&str, &str)]) -> Self {
        let [a, b] = world.synced(files);
        Self { a, b, way, world: world.clone() }
    }

    /// The side that calls, and the one that answers.
    pub fn roles(&self) -> [&Folder; 2] {
        if self.way.a_calls { [&self.a, &self.b] } else { [&self.b, &self.a] }
    }

    pub fn sync(&self) -> Run {
        self.sync_with(&[])
    }

    pub fn sync_with(&self, flags: &[&str]) -> Run {
        let [caller, called] = self.roles();
        let server = self.way.served.then(|| self.world.serve(&[called]));
        let peer = server.as_ref().map_or(called.root.to_str().unwrap(), |server| &server.address);
        let run = caller.run(&[&["sync", "--json", "--peer", peer], flags].concat());
        server.map(|server| server.stop());
        run
    }

    /// A third replica, in sync with `b`.
    pub fn third(&self) -> Folder {
        let c = self.world.replica("c");
        meet(&self.b, &c).ok();
        c
    }

    #[track_caller]
    pub fn assert_in_sync(&self) {
        assert_eq!(self.a.tree(), self.b.tree());
        assert_one_ledger(&[&self.a, &self.b]);
    }
}

/// Syncs two directories, whether or not they have met.
pub fn meet(caller: &Folder, called: &Folder) -> Run {
    caller.run(&["sync", "--json", "--init", "--peer", called.root.to_str().unwrap()])
}

/// Scans the folder first, as `status` always does.
pub fn status(folder: &Folder) -> Value {
    folder.run(&["status", "--json"]).json()
}

/// How many commits `folder` has made.
pub fn own_commits(folder: &Folder) -> u64 {
    let status = status(folder);
    let heads = status["vector"].as_array().unwrap().iter().filter(|head| head["name"] == status["name"]);
    heads.map(|head| head["counter"].as_u64().unwrap()).sum()
}

#[track_caller]
pub fn assert_one_ledger(folders: &[&Folder]) {
    let statuses: Vec<_> = folders.iter().map(|folder| status(folder)).collect();
    // One replica may have collected tombstones that the next still holds.
    let key = if statuses.iter().all(|it| it["tombstones"] == statuses[0]["tombstones"]) {
        "root"
    } else {
        "content_root"
    };
    for status in &statuses {
        assert_eq!((&status[key], &status["vector"]), (&statuses[0][key], &statuses[0]["vector"]));
        assert_eq!(status["pending"], 0, "{status:#}");
    }
}

/// The bytes that a `sync --json` moved, both ways.
#[track_caller]
pub fn traffic(run: &Run) -> u64 {
    ["bytes_sent", "bytes_received"].iter().map(|key| run.json()["peers"][0][key].as_u64().unwrap()).sum()
}
