//! Proxies, published addresses and discovery: where a peer is looked for, and where it never is.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::process::Command;

use crate::network::{Host, listening, run, two_hosts, until};
use crate::support::{Folder, Server, World};

fn serve(folder: &Folder, listen: &str) -> Server {
    Server::start(folder.command(&["serve", "--no-watch", "--listen", listen]))
}

fn set(folder: &Folder, line: &str) {
    folder.write(".puente/config.toml", format!("[network]\n{line}\n"));
}

/// Hears the mDNS group on the cable of the first host.
fn eavesdropper() -> UdpSocket {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&std::net::SocketAddr::from((Ipv4Addr::UNSPECIFIED, 5353)).into()).unwrap();
    socket.join_multicast_v4(&[224, 0, 0, 251].into(), &[192, 0, 2, 1].into()).unwrap();
    socket.into()
}

fn heard(socket: &UdpSocket) -> Vec<u8> {
    socket.set_nonblocking(true).unwrap();
    let (mut all, mut packet) = (Vec::new(), [0; 9000]);
    while let Ok(len) = socket.recv(&mut packet) {
        all.extend(&packet[..len]);
    }
    all
}

#[test]
fn a_peer_that_moved_is_found_again_through_another() {
    let (_host, world) = (Host::new(), World::new());
    let [a, b] = world.synced(&[("f", "1")]);
    let c = world.replica("c");
    a.trust(&c, &["127.0.0.1:1001"]);
    c.trust(&a, &[]);
    let _server = serve(&c, "127.0.0.1:1002");
    a.run(&["sync", "--peer", "c"]).exits(4);

    set(&c, "publish = ['127.0.0.1:1002']");
    c.run(&["sync", "--peer", "../b", "--init"]).ok();
    a.run(&["sync", "--peer", "b"]).ok();
    a.run(&["peer", "list"]).ok().prints("(publishes 127.0.0.1:1002)");
    c.write("from-c", "2");
    a.run(&["sync", "--peer", "c"]).ok();
    assert!(a.has("from-c") && !b.has("from-c"));

    set(&c, "");
    a.run(&["sync", "--peer", "c"]).ok();
    a.run(&["sync", "--peer", "c"]).exits(4);
}

#[test]
fn a_peer_with_a_proxy_is_never_called_or_looked_up_directly() {
    let ([near, far], world) = (two_hosts(1500), World::new());
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    set(&a, "discovery = true");
    set(&b, "publish = ['localhost:1002']");
    let (decoy, mdns) = (TcpListener::bind("127.0.0.1:1002").unwrap(), eavesdropper());
    far.enter();
    let proxy = listening(1080, Command::new("microsocks"));
    let server = serve(&b, "127.0.0.1:1001");
    let ticket = b.run(&["invite", "--address", "localhost:1001"]).ok().stdout.clone();
    near.enter();
    world.run(&["join", &ticket, "a", "--proxy", "192.0.2.2:1080"]).ok();

    drop(server);
    far.enter();
    let _server = serve(&b, "127.0.0.1:1002");
    near.enter();
    a.sync(0);
    a.trust(&b, &["localhost:1001"]);
    a.run(&["sync", "--peer", "localhost:1002"]).ok();
    drop(proxy);
    a.run(&["sync"]).exits(4).complains("cannot use the proxy 192.0.2.2:1080");
    decoy.set_nonblocking(true).unwrap();
    assert_eq!(decoy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(heard(&mdns), b"");
}

#[test]
fn an_onion_name_goes_to_the_proxy_and_nowhere_else() {
    let (_host, world) = (Host::new(), World::new());
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    a.run(&["peer", "add", "b", &b.id(), "hidden.onion"]).exits(2).complains("--proxy");
    a.trust(&b, &[]);
    a.run(&["sync", "--peer", "hidden.onion:7420"]).exits(2).complains("needs a proxy");

    let proxy = TcpListener::bind("127.0.0.1:9050").unwrap();
    a.trust(&b, &["hidden.onion", "--proxy", "127.0.0.1:9050"]);
    let sync = a.start(&["sync"]);
    // First a circuit that fails, and then a closed port.
    for verdict in [4, 5] {
        let ((mut client, _), mut request) = (proxy.accept().unwrap(), [0; 19]);
        client.read_exact(&mut [0; 3]).unwrap();
        client.write_all(&[5, 0]).unwrap();
        client.read_exact(&mut request).unwrap();
        assert_eq!(&request, b"\x05\x01\x00\x03\x0chidden.onion\x1c\xfc");
        client.write_all(&[5, verdict, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
    }
    sync.wait().exits(4).complains("hidden.onion:7420: connection refused");
}

#[test]
fn discovery_finds_a_trusted_peer_once_it_is_on_and_grants_no_trust() {
    let ([near, far], world) = (two_hosts(1500), World::new());
    let [a, b, stranger] = ["a", "tax-returns", "stranger"].map(|name| world.replica(name));
    a.trust(&b, &[]);
    b.trust(&a, &[]);
    b.write("f", "1");
    let mdns = eavesdropper();
    far.enter();
    let server = serve(&b, "0.0.0.0:1001");
    near.enter();
    a.run(&["sync"]).exits(2).complains("no peer has an address");
    assert_eq!(heard(&mdns), b"");
    set(&a, "discovery = true");
    a.run(&["sync"]).exits(4).complains("does not answer on the local network");

    set(&b, "discovery = true");
    server.await_log("answering on the local network");
    a.sync(0);
    assert_eq!(a.read("f"), "1");
    a.trust(&b, &["192.0.2.77"]);
    a.sync(0);

    set(&stranger, "discovery = true");
    stranger.trust(&b, &[]);
    stranger.run(&["sync"]).exits(4).complains("refused this replica's key");
    let heard = heard(&mdns).escape_ascii().to_string();
    assert!(heard.contains("_puente") && !heard.contains("tax") && !heard.contains(&b.id()[..8]));
}

#[test]
fn discovery_needs_no_ipv4() {
    let ([near, far], world) = (two_hosts(1500), World::new());
    let [a, b] = ["a", "b"].map(|name| world.replica(name));
    for (host, ours, theirs) in [(&near, &a, &b), (&far, &b, &a)] {
        host.enter();
        run("ip -4 address flush dev eth0");
        until("the link-local address is ready", || {
            run("ip -6 address show scope link -tentative").contains("fe80")
        });
        ours.trust(theirs, &[]);
        set(ours, "discovery = true");
    }
    b.write("f", "1");
    let _server = serve(&b, "[::]:1001");
    near.enter();
    a.sync(0);
    assert_eq!(a.read("f"), "1");
}
