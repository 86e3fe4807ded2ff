//! What every path must do, between two hosts whose cable has the smallest MTU that IPv6 allows.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::network::{Host, drop_incoming, listening, run, two_hosts, until};
use crate::sshd::Sshd;
use crate::support::{Folder, Running, Server, World};

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Quic,
    Tcp,
    Socks,
    Ssh,
}

/// `a` on the near host can reach `b` on the far one in one way, and in no other.
struct Pair {
    way: Way,
    world: World,
    hosts: [Host; 2],
    a: Folder,
    b: Folder,
    server: Option<Server>,
    proxy: Option<Running>,
    sshd: Option<Sshd>,
}

impl Pair {
    fn new(way: Way) -> Self {
        let (hosts, world) = (two_hosts(1280), World::new());
        let [a, b] = ["a", "b"].map(|name| world.replica(name));
        b.trust(&a, &[]);
        hosts[1].enter();
        let sshd = (way == Way::Ssh).then(|| Sshd::start(&world, "2001:db8::2"));
        drop_incoming(if way == Way::Quic { "tcp" } else { "udp" });
        match (way, &sshd) {
            (_, Some(sshd)) => {
                let noting_its_id =
                    format!(r#"sh -c 'echo $$ >../ssh.pid; exec "$@"' sh {} -T"#, sshd.command());
                a.trust(&b, &[&format!("far:{}", b.root.display()), "-e", &noting_its_id]);
            }
            (Way::Socks, _) => a.trust(&b, &["localhost", "--proxy", "socks5://me:secret@192.0.2.2"]),
            _ => a.trust(&b, &["[2001:db8::2]"]),
        }
        let mut pair = Self { way, world, hosts, a, b, server: None, proxy: None, sshd };
        pair.mend();
        pair
    }

    /// Starts whatever is not running.
    fn mend(&mut self) {
        self.hosts[1].enter();
        if self.way != Way::Ssh && self.server.is_none() {
            self.server = Some(Server::start(self.b.command(&["serve", "--no-watch"])));
        }
        if self.way == Way::Socks && self.proxy.is_none() {
            let mut proxy = Command::new("microsocks");
            proxy.args(["-u", "me", "-P", "secret"]);
            self.proxy = Some(listening(1080, proxy));
        }
        self.hosts[0].enter();
    }

    fn cut(&mut self) {
        match self.way {
            Way::Quic | Way::Tcp => self.server = None,
            Way::Socks => self.proxy = None,
            Way::Ssh => {
                let pid = fs::read_to_string(self.world.path("ssh.pid")).unwrap().trim().parse().unwrap();
                kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
            }
        }
    }

    fn syncs_a_changed_tree_both_ways(&self) {
        let Self { a, b, .. } = self;
        (0..40).for_each(|n| a.write(format!("d{}/f{n}", n % 4), noise(n, 3000)));
        b.write("from-b", noise(99, 200_000));
        a.run(&["sync"]).ok().is_silent();
        a.write("d0/f0", "edited");
        b.remove("d1/f1");
        fs::rename(b.root.join("d2"), b.root.join("moved")).unwrap();
        a.run(&["diff", "--peer", "b"]).exits(1).prints("modified    d0/f0");
        a.sync(0);
        assert_eq!((a.files().len(), a.files()), (40, b.files()));
        assert!(a.has("moved/f2") && b.read("d0/f0") == "edited");
    }

    fn resumes_after_a_cut(&mut self) {
        const SIZE: u64 = 12 << 20;
        self.b.write("large", noise(100, SIZE));
        let sync = self.a.start(&["sync", "--bwlimit", "3MB"]);
        until("some has arrived", || bytes_in(&self.a.root.join(".puente/partial")) > SIZE / 4);
        self.cut();
        sync.wait().exits(4);
        assert!(!self.a.has("large"));
        self.mend();
        let received = self.a.run(&["sync", "--json"]).ok().json()["peers"][0]["bytes_received"].as_u64();
        assert!(received.unwrap() < SIZE * 7 / 8, "{received:?}");
        assert!(self.a.files() == self.b.files());
    }

    fn refuses_a_wrong_key_on_either_side(&mut self) {
        self.a.write("secret", "1");
        match &self.sshd {
            Some(sshd) => sshd.authorize("stranger", None),
            None => _ = self.b.run(&["peer", "remove", "a"]).ok(),
        }
        let refusal = if self.sshd.is_some() { "Permission denied" } else { "refused this replica's key" };
        self.a.run(&["sync"]).exits(4).complains(refusal);

        self.server = None;
        self.b.run(&["id", "--new"]).ok();
        self.b.trust(&self.a, &[]);
        self.mend();
        if let Some(sshd) = &self.sshd {
            sshd.authorize("user", None);
            self.a.run(&["sync"]).exits(2).complains("another replica than the peer b");
        } else {
            self.a.run(&["sync"]).exits(4).complains("does not have the expected key");
        }
        assert!(!self.b.has("secret"));
    }
}

fn noise(seed: u8, len: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    blake3::Hasher::new().update(&[seed]).finalize_xof().take(len).read_to_end(&mut bytes).unwrap();
    bytes
}

/// Holes do not count.
fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.blocks() * 512),
    }
}

macro_rules! over {
    ($($module:ident: $way:ident),*) => {$(
        mod $module {
            use super::{Pair, Way};

            #[test]
            fn syncs_both_ways_and_resumes_after_a_cut() {
                let mut pair = Pair::new(Way::$way);
                pair.syncs_a_changed_tree_both_ways();
                pair.resumes_after_a_cut();
            }

            #[test]
            fn refuses_a_wrong_key_on_either_side() {
                Pair::new(Way::$way).refuses_a_wrong_key_on_either_side();
            }
        }
    )*};
}
over!(quic: Quic, tcp: Tcp, socks: Socks, ssh: Ssh);

#[test]
fn a_daemon_keeps_a_line_over_tcp_and_through_a_proxy() {
    for way in [Way::Tcp, Way::Socks] {
        let pair = Pair::new(way);
        let near = Server::start(pair.a.command(&["serve"]));
        near.await_log("connected to b");
        for name in ["one", "two"] {
            pair.a.write(name, "1");
            until("it arrives", || pair.b.has(name));
        }
    }
}

#[test]
fn the_protocol_that_worked_is_remembered() {
    let pair = Pair::new(Way::Tcp);
    pair.a.sync(0);
    assert!(pair.a.read(".puente/whereabouts.toml").contains(&pair.b.id()));

    pair.hosts[1].enter();
    run("nft flush ruleset");
    drop_incoming("tcp");
    pair.hosts[0].enter();
    pair.a.sync(0);
    assert!(!pair.a.read(".puente/whereabouts.toml").contains(&pair.b.id()));
}

#[test]
fn a_peer_that_is_off_is_named() {
    let pair = Pair::new(Way::Tcp);
    pair.hosts[1].enter();
    drop_incoming("tcp");
    pair.hosts[0].enter();
    pair.a.run(&["sync"]).exits(4).complains("[2001:db8::2]:7420: no answer");
}
