//! What is particular to ssh, against the real client and server.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use puente::transport::message::encode;
use puente::transport::ssh::message::{Card, Request};

use crate::network::{Host, until};
use crate::sshd::{PASSWORD, Sshd};
use crate::support::{Folder, Run, Running, Server, World};

struct Login {
    world: World,
    sshd: Sshd,
    a: Folder,
}

impl Login {
    fn new() -> Self {
        let (_host, world) = (Host::new(), World::new());
        let a = world.replica("a");
        a.write("from-a", "1");
        Self { sshd: Sshd::start(&world, "127.0.0.1"), a, world }
    }

    fn sync(&self, peer: &str, more: &[&str]) -> Run {
        self.a.run(&[&["sync", "--peer", peer, "--ssh-command", &self.sshd.command()], more].concat())
    }

    /// A replica in the far home directory that has met `a`.
    fn met(&self) -> Folder {
        self.sync("far:~/b", &["--init"]).ok();
        self.world.folder("far-home/b")
    }

    /// A server for the far user.
    fn serve(&self, folder: &Folder, more: &[&str]) -> Server {
        let mut command = folder.command(&[&["serve", "--listen", "127.0.0.1:0"], more].concat());
        command.env("PUENTE_HOME", self.world.path("far-home/.config/puente"));
        Server::start(command)
    }
}

#[test]
fn a_first_meeting_needs_nothing_running_and_is_remembered() {
    let login = Login::new();
    let odd = "-x $(touch pwned); 'a' `b`\n*";
    let peer = format!("far:~/{odd}");
    login.sync(&peer, &[]).exits(2).complains("is not a replica").complains("--init");
    login.sync(&peer, &["--init", "--dry-run"]).ok().prints("create    from-a");
    assert!(!login.world.path("far-home").join(odd).exists());

    login.sync(&peer, &["--init"]).ok().is_silent();
    let b = login.world.folder(&format!("far-home/{odd}"));
    b.run(&["peer", "list"]).ok().prints(&login.a.id());
    b.write("from-b", "2");
    login.a.run(&["diff", "--peer", &peer]).exits(1).prints("only-there  from-b");
    login.a.run(&["sync"]).ok().is_silent();
    assert_eq!(login.a.listing(), ["from-a=1", "from-b=2"]);
    assert_eq!(b.listing(), login.a.listing());
}

#[test]
fn what_is_not_the_peer_is_refused() {
    let login = Login::new();
    let b = login.met();
    login.sync("far:~/b/inner", &["--init"]).exits(2).complains("overlaps");
    b.remove("");
    login.world.folder("far-home/b");
    login.a.run(&["sync"]).exits(2).complains("is not a replica");
    login.world.replica("stranger");
    login
        .sync(&format!("far:{}", login.world.path("stranger").display()), &[])
        .exits(2)
        .complains("never met");
    login
        .sync(&format!("far:{}/inner", login.a.root.display()), &["--init"])
        .exits(2)
        .complains("lies inside");
    assert_eq!(login.a.listing(), ["from-a=1"]);
}

#[test]
fn a_forced_command_confines_a_key_also_where_a_server_holds_the_folder() {
    for served in [false, true] {
        let login = Login::new();
        let (a, b) = (&login.a, login.met());
        let _server = served.then(|| login.serve(&b, &["--no-watch"]));
        login.sshd.authorize("user", Some("puente ssh-server ~/b --read-only"));
        a.write("from-a", "defaced");
        b.write("from-b", "2");
        a.run(&["sync"]).exits(4).complains("only read");
        assert!(a.has("from-b") && b.read("from-a") == "1");
        let (newcomer, ssh) = (login.world.replica("c"), login.sshd.command());
        newcomer.run(&["sync", "--peer", "far:", "--init", "-e", &ssh]).ok();
        assert!(newcomer.has("from-b") && !b.run(&["peer", "list"]).ok().stdout.contains(&newcomer.id()));

        login.sshd.authorize("user", Some("puente ssh-server ~/b"));
        let newcomer = login.world.replica("d");
        for elsewhere in ["far:~/other", "far:~/b/inner", "far:~/b/..", "far:/"] {
            newcomer.run(&["sync", "--peer", elsewhere, "--init", "-e", &ssh]).exits(4).complains("confined");
        }
        a.sync(0);
        assert!(b.read("from-a") == "defaced" && !b.has("inner") && !b.has("../other"));
    }
}

#[test]
fn a_confined_key_cannot_claim_the_id_of_a_peer() {
    let login = Login::new();
    let b = login.met();
    let caller = Some(Card { id: login.a.id().parse().unwrap(), name: "a".into() });
    let visit = Request::Visit { dir: Vec::new(), caller, init: false };
    let said = [encode(&visit), encode(&Request::Begin { proof: Some(vec![0; 64]) })].concat();
    login.a.write("../said", [&(said.len() as u32).to_be_bytes()[..], &said].concat());
    let mut far = b.command(&["ssh-server", ".", "--read-only"]);
    let heard = far.stdin(fs::File::open(login.world.path("said")).unwrap()).output().unwrap().stdout;
    assert!(heard.escape_ascii().to_string().contains("did not prove its replica id"));
}

#[test]
fn a_key_that_is_tied_to_a_replica_falls_with_it() {
    let login = Login::new();
    let (a, b, ssh) = (&login.a, login.met(), login.sshd.command());
    login.sshd.authorize("user", Some(&format!("puente ssh-server ~/b --caller {}", a.id())));
    a.sync(0);
    b.run(&["peer", "disable", "a"]).ok();
    a.run(&["sync"]).exits(4).complains("disabled");
    let (anew, plain) = (login.world.replica("c"), login.world.folder("d"));
    anew.run(&["sync", "--peer", "far:", "--init", "-e", &ssh]).exits(4).complains("for another replica");
    plain
        .run(&["sync", "--peer", "far:", "--init", "--dry-run", "-e", &ssh])
        .exits(2)
        .complains("did not prove");
    assert!(!anew.has("from-a") && !b.run(&["peer", "list"]).ok().stdout.contains(&anew.id()));
}

#[test]
fn each_fault_of_the_far_side_says_what_to_do() {
    let login = Login::new();
    let fails = |more: &[&str]| login.sync("far:~/b", &[&["--init"], more].concat());
    fails(&["--remote-path", "/no/such; puente"]).exits(2).complains("install puente there");
    for (forced, complaint) in [
        ("echo Welcome; puente ssh-server", "printed \"Welcome\""),
        ("printf Welcome; puente ssh-server", "login script"),
        ("echo 'puente over ssh, protocol 9 (release 9.0.0)'; cat", "run the same release"),
        ("puente no-such-command", "puente --version"),
    ] {
        login.sshd.authorize("user", Some(forced));
        fails(&[]).exits(2).complains(complaint);
    }
    assert!(!login.world.path("far-home/b").exists());
}

#[test]
fn two_sides_that_call_each_other_at_once_end_in_step() {
    let login = Login::new();
    let (a, b) = (&login.a, login.met());
    b.write("from-b", "2");
    let (back, ssh) = (format!("far:{}", a.root.display()), login.sshd.command());
    for sync in [a.start(&["sync"]), b.start(&["sync", "--peer", &back, "-e", &ssh])] {
        sync.wait().ok();
    }
    assert_eq!((a.files().len(), a.files()), (2, b.files()));
}

#[test]
fn a_prompt_reaches_the_terminal_also_when_a_server_runs_the_command() {
    for served in [false, true] {
        let login = Login::new();
        let b = login.met();
        let _server = served.then(|| login.world.serve(&[&login.a]));
        fs::remove_file(login.sshd.file("known_hosts")).unwrap();
        login.a.write("later", "3");

        let mut terminal = Command::new("script");
        terminal.args(["--quiet", "--return", "--command", r#""$PUENTE" sync -e "$SSH""#, "/dev/null"]);
        terminal.env("SSH", login.sshd.command() + " -oPubkeyAuthentication=no -oPasswordAuthentication=yes");
        terminal.env("PUENTE", env!("CARGO_BIN_EXE_puente")).current_dir(&login.a.root);
        terminal.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut terminal = Running::start(terminal);
        let (mut keys, mut shown) = (terminal.child().stdin.take().unwrap(), Vec::new());
        for (prompt, answer) in [("[fingerprint])? ", "yes"), ("password: ", PASSWORD)] {
            while !shown.ends_with(prompt.as_bytes()) {
                let mut byte = [0];
                let read = terminal.child().stdout.as_mut().unwrap().read_exact(&mut byte);
                assert!(read.is_ok(), "no prompt came: {}", shown.escape_ascii());
                shown.extend(byte);
            }
            writeln!(keys, "{answer}").unwrap();
        }
        terminal.wait().ok().prints("Synced with");
        assert!(b.has("later"));
    }
}

#[test]
fn a_timeout_ends_the_whole_process_tree() {
    for served in [false, true] {
        let login = Login::new();
        let _server = served.then(|| login.world.serve(&[&login.a]));
        let stubborn =
            "trap '' TERM; (sleep 600 & echo $! >>pids); setsid sleep 600 & echo $! $$ >>pids; wait";
        login.a.write("../stubborn", stubborn.replace("pids", "../pids"));
        let run = login.a.run(&["sync", "--peer", "far:b", "-e", "sh ../stubborn", "--timeout", "2s"]);
        run.exits(4).complains("timed out");
        let pids = login.a.read("../pids");
        assert_eq!(pids.split_whitespace().count(), 3);
        // A process that nobody has reaped yet has no command line.
        let is_gone = |pid| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
        until("all have ended", || pids.split_whitespace().all(is_gone));
    }
}

#[test]
fn a_daemon_keeps_a_line_over_ssh_whether_or_not_a_server_is_there() {
    let login = Login::new();
    let (a, b) = (&login.a, login.met());
    let _near = Server::start(a.command(&["serve", "--listen", "127.0.0.1:0"]));
    let crosses = |name: &str| {
        a.write(format!("{name}-from-a"), "1");
        until("it arrives there", || b.has(format!("{name}-from-a")));
        b.write(format!("{name}-from-b"), "2");
        until("it arrives here", || a.has(format!("{name}-from-b")));
        b.run(&["status"]).ok();
    };
    crosses("unserved");
    let far = login.serve(&b, &[]);
    far.await_log("connected to a");
    crosses("served");
}
