//! Hosts that are network namespaces, with no way out but the cables that a test lays.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::Running;

/// Only there to turn a hang into a failure.
const HANG: Duration = Duration::from_secs(60);

/// A namespace belongs to a thread, and to all that the thread starts. So tests run side by side, and
/// each has every port to itself.
pub struct Host(File);

#[expect(unsafe_code, reason = "std has no calls for namespaces")]
impl Host {
    /// Moves this thread to a new host, which has only loopback.
    pub fn new() -> Self {
        // SAFETY: the call takes no pointer.
        let status = unsafe { libc::unshare(libc::CLONE_NEWNET) };
        assert_eq!(status, 0, "these tests need root: {}", io::Error::last_os_error());
        run("ip link set lo up");
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    /// Moves this thread here.
    pub fn enter(&self) {
        // SAFETY: the call takes no pointer, and the descriptor is open.
        assert_eq!(unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
    }
}

/// Two hosts on one cable, `eth0` on each: 192.0.2.1 and 2001:db8::1, and the same with 2. This thread
/// is left on the first.
pub fn two_hosts(mtu: u32) -> [Host; 2] {
    let hosts = [Host::new(), Host::new()];
    let first = format!("/proc/{}/fd/{}", std::process::id(), hosts[0].0.as_raw_fd());
    run(&format!("ip link add eth0 type veth peer eth0 netns {first}"));
    for (index, host) in hosts.iter().enumerate().rev() {
        host.enter();
        // One segment a packet, or the MTU would not bind TCP.
        run(&format!("ip link set eth0 mtu {mtu} gso_max_segs 1 up"));
        run(&format!("ip address add 192.0.2.{}/24 dev eth0", index + 1));
        run(&format!("ip address add 2001:db8::{}/64 dev eth0 nodad", index + 1));
    }
    hosts
}

/// Runs a program whose arguments hold no spaces, and returns what it printed.
#[track_caller]
pub fn run(line: &str) -> String {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run `{line}`: {error}"));
    assert!(output.status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Starts a server, and returns once it listens on this TCP port.
#[track_caller]
pub fn listening(port: u16, mut command: Command) -> Running {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut server = Running::start(command);
    until("the server listens", || {
        assert_eq!(server.child().try_wait().unwrap(), None, "the server ended");
        !run(&format!("ss -Hlt sport = :{port}")).is_empty()
    });
    server
}

/// Waits for something that gives no sign of its own.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < HANG, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Makes this thread's host ignore all that comes to it by `protocol`, as a firewall does.
pub fn drop_incoming(protocol: &str) {
    run("nft add table inet firewall");
    run("nft add chain inet firewall input { type filter hook input priority 0 ; }");
    run(&format!("nft add rule inet firewall input iif eth0 meta l4proto {protocol} drop"));
}
