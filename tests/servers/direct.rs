//! QUIC and TCP between two hosts.

use crate::network::two_hosts;
use crate::support::{Server, World};

#[test]
fn the_smallest_mtu_carries_a_sync() {
    let ([near, far], world) = (two_hosts(1280), World::new());
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    far.enter();
    let _server = Server::start(b.command(&["serve", "--no-watch"]));
    near.enter();
    a.trust(&b, &["[2001:db8::2]"]);
    b.trust(&a, &[]);
    a.write("f", "1");
    a.sync(0);
    assert_eq!(b.read("f"), "1");
}
