//! Real sockets on the loopback interface. Whatever applies to both protocols is checked on both.

#![allow(clippy::unwrap_used)]

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use puente::replica::identity::{Home, Identity, Salt};
use puente::session::stream::Stream;
use puente::transport::{Failure, Limits, Listener, Protocol, Purpose, Target, dial, dial_any, pipe};

const PROTOCOLS: [Protocol; 2] = [Protocol::Quic, Protocol::Tcp];
const LOOPBACK: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

fn identities<const N: usize>() -> [Identity; N] {
    let scratch = tempfile::tempdir().unwrap();
    [(); N].map(|()| Home::at(scratch.path()).create_identity(&Salt::random()).unwrap())
}

fn listen(identities: &[&Identity]) -> Listener {
    Listener::bind(Some(LOOPBACK), &identities.iter().copied().cloned().collect::<Vec<_>>()).unwrap()
}

fn target(server: &Identity, address: SocketAddr, prefer: Protocol) -> Target {
    Target { prefer, ..Target::new(server.id(), vec![address.into()]) }
}

fn failure(caller: &Identity, target: &Target) -> Failure {
    dial(caller, target).err().unwrap().failure().unwrap().clone()
}

/// The caller's end and the server's, of every kind of stream.
fn each_pair(check: impl Fn(Stream, Stream)) {
    let [a, b] = identities();
    for protocol in PROTOCOLS {
        let listener = listen(&[&b]);
        let dialed = dial(&a, &target(&b, listener.local_addr(), protocol)).unwrap();
        check(dialed.stream, listener.accept().unwrap().admit());
    }
    let (near, far) = pipe::pair();
    check(near, far);
    let (near, far) = UnixStream::pair().unwrap();
    check(pipe::from_unix(near), pipe::from_unix(far));
}

/// More than any transport buffers.
fn bulk() -> Vec<u8> {
    let mut bytes = vec![0; 12 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}

fn read_all(mut source: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn both_sides_send_in_bulk_at_once() {
    let bulk = bulk();
    each_pair(|caller, server| {
        thread::scope(|scope| {
            for Stream { source, mut sink, .. } in [caller, server] {
                let bulk = &bulk;
                scope.spawn(move || bulk.chunks(100_001).for_each(|piece| sink.send(piece.into()).unwrap()));
                scope.spawn(move || assert!(read_all(source) == *bulk));
            }
        });
    });
}

#[test]
fn the_last_bytes_arrive_when_either_side_drops_its_stream() {
    let bulk = bulk();
    let check = |mut leaver: Stream, mut stayer: Stream| {
        thread::scope(|scope| {
            scope.spawn(|| {
                leaver.sink.send(bulk.clone()).unwrap();
                drop(leaver);
            });
            let mut received = vec![0; bulk.len()];
            stayer.source.read_exact(&mut received).unwrap();
            assert!(received == bulk);
        });
    };
    each_pair(check);
    each_pair(|caller, server| check(server, caller));
}

#[test]
fn what_a_caller_sent_can_be_read_after_it_has_gone() {
    each_pair(|mut caller, server| {
        caller.sink.send(b"committed".into()).unwrap();
        drop(caller);
        assert_eq!(read_all(server.source), b"committed");
    });
}

#[test]
fn a_cut_frees_blocked_readers_and_writers_on_both_sides() {
    each_pair(|caller, server| {
        let (cut, Stream { mut source, mut sink, .. }) = (caller.cut.clone(), caller);
        let Stream { source: mut far_source, sink: _silent, .. } = server;
        thread::scope(|scope| {
            scope.spawn(move || assert!(!matches!(source.read(&mut [0]), Ok(1..))));
            scope.spawn(move || while sink.send(vec![0; 1 << 20]).is_ok() {});
            far_source.read_exact(&mut [0]).unwrap();
            cut();
        });
        std::io::copy(&mut far_source, &mut std::io::sink()).ok();
    });
}

#[test]
fn sending_fails_once_the_peer_has_gone() {
    each_pair(|mut caller, server| {
        drop(server);
        while caller.sink.send(vec![0; 1 << 20]).is_ok() {}
    });
}

fn quic_pair() -> (Stream, Stream) {
    let [a, b] = identities();
    let listener = listen(&[&b]);
    loop {
        let dialed = dial(&a, &target(&b, listener.local_addr(), Protocol::Quic)).unwrap();
        let server = listener.accept().unwrap().admit();
        // On a starved machine, TCP can win the race.
        if dialed.protocol == Protocol::Quic {
            return (dialed.stream, server);
        }
    }
}

#[test]
fn over_quic_a_cut_is_not_taken_for_the_end_of_the_stream() {
    let (mut caller, mut server) = quic_pair();
    caller.sink.send(b"half a mess".into()).unwrap();
    (caller.cut)();
    drop(caller);
    let error = server.source.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionAborted);
}

#[test]
fn over_quic_a_peer_that_never_reads_stops_the_sender_and_can_still_speak() {
    let (mut caller, Stream { source, mut sink, .. }) = quic_pair();
    drop(source);
    while caller.sink.send(vec![0; 1 << 20]).is_ok() {}
    sink.send(b"no room".into()).unwrap();
    drop(sink);
    assert_eq!(read_all(caller.source), b"no room");
}

#[test]
fn replicas_share_a_port_and_each_learns_who_calls_and_why() {
    let [a, b, c] = identities();
    let listener = listen(&[&b, &c]);
    for protocol in PROTOCOLS {
        for (replica, purpose) in [(&b, Purpose::Sync), (&c, Purpose::Join)] {
            let dialed =
                dial(&a, &Target { purpose, ..target(replica, listener.local_addr(), protocol) }).unwrap();
            let incoming = listener.accept().unwrap();
            assert_eq!(dialed.peer, replica.id());
            assert_eq!((incoming.replica, incoming.peer, incoming.purpose), (replica.id(), a.id(), purpose));
        }
    }
}

#[test]
fn an_address_alone_leads_to_whichever_trusted_replica_is_there() {
    let [a, b, c, strangers @ ..] = identities::<50>();
    let listener = listen(&[&b, &c]);
    let address = listener.local_addr().into();
    let mut trusted = strangers.map(|stranger| stranger.id()).to_vec();
    assert_eq!(dial_any(&a, &address, &trusted).err().unwrap().failure(), Some(&Failure::WrongKey));
    trusted.push(c.id());
    assert_eq!(dial_any(&a, &address, &trusted).unwrap().peer, c.id());
}

#[test]
fn a_server_with_another_key_is_not_accepted() {
    let [a, b, other] = identities();
    let listener = listen(&[&other]);
    for protocol in PROTOCOLS {
        assert_eq!(failure(&a, &target(&b, listener.local_addr(), protocol)), Failure::WrongKey);
    }
}

#[test]
fn a_refused_caller_learns_it_on_the_first_read() {
    let [a, b] = identities();
    let listener = listen(&[&b]);
    for protocol in PROTOCOLS {
        let mut stream = dial(&a, &target(&b, listener.local_addr(), protocol)).unwrap().stream;
        stream.sink.send(b"hello".into()).unwrap();
        listener.accept().unwrap().refuse();
        let error = stream.source.read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert_eq!(error.to_string(), "the peer refused this replica's key");
    }
}

/// A port that refuses both protocols, and that no other test can take meanwhile.
fn dead_port() -> (SocketAddr, impl Sized) {
    loop {
        let acceptor = TcpListener::bind(LOOPBACK).unwrap();
        let tcp = TcpStream::connect(acceptor.local_addr().unwrap()).unwrap();
        let address = tcp.local_addr().unwrap();
        if let Ok(udp) = UdpSocket::bind(address) {
            udp.connect(address).unwrap();
            return (address, (acceptor, tcp, udp));
        }
    }
}

#[test]
fn a_dead_peer_is_named() {
    let [a, b] = identities();
    let (address, _held) = dead_port();
    let error = dial(&a, &target(&b, address, Protocol::Quic)).err().unwrap();
    assert!(error.is_unreachable());
    assert_eq!(error.to_string(), format!("cannot connect to {address}: connection refused"));
}

#[test]
fn one_live_address_among_dead_and_wrong_ones_is_enough() {
    let [a, b, other] = identities();
    let (dead, _held) = dead_port();
    let (wrong, right) = (listen(&[&other]), listen(&[&b]));
    let addresses = [dead, wrong.local_addr(), right.local_addr()].map(Into::into).into();
    assert_eq!(dial(&a, &Target::new(b.id(), addresses)).unwrap().peer, b.id());
}

/// A port whose UDP side swallows all packets.
fn port_without_udp() -> (TcpListener, UdpSocket) {
    loop {
        let tcp = TcpListener::bind(LOOPBACK).unwrap();
        if let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()) {
            return (tcp, udp);
        }
    }
}

#[test]
fn tcp_takes_over_where_udp_is_dropped() {
    let [a, b] = identities();
    let listener = listen(&[&b]);
    let (relay, _udp) = port_without_udp();
    let (address, behind) = (relay.local_addr().unwrap(), listener.local_addr());
    thread::spawn(move || {
        let ends = [relay.accept().unwrap().0, TcpStream::connect(behind).unwrap()].map(Arc::new);
        for (from, to) in [(ends[0].clone(), ends[1].clone()), (ends[1].clone(), ends[0].clone())] {
            thread::spawn(move || std::io::copy(&mut &*from, &mut &*to));
        }
    });
    let dialed = dial(&a, &target(&b, address, Protocol::Quic)).unwrap();
    assert_eq!(dialed.protocol, Protocol::Tcp);
    assert_eq!(listener.accept().unwrap().peer, a.id());
}

#[test]
fn another_kind_of_server_is_a_failed_handshake() {
    let [a, b] = identities();
    let (web, udp) = port_without_udp();
    let address = web.local_addr().unwrap();
    udp.connect(address).unwrap();
    let server = thread::spawn(move || {
        let mut socket = web.accept().unwrap().0;
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        socket
    });
    assert!(matches!(failure(&a, &target(&b, address, Protocol::Tcp)), Failure::Handshake(_)));
    server.join().unwrap();
}

#[test]
fn a_caller_beyond_either_limit_hears_that_the_server_is_busy() {
    let [a, b] = identities();
    let bind = |limits| Listener::bind_with(Some(LOOPBACK), std::slice::from_ref(&b), limits).unwrap();
    for protocol in PROTOCOLS {
        let listener = bind(Limits { connections: 1, ..Limits::default() });
        let target = target(&b, listener.local_addr(), protocol);
        let first = (dial(&a, &target).unwrap(), listener.accept().unwrap().admit());
        assert_eq!(failure(&a, &target), Failure::Busy);
        drop(first);
        // The place is given back in the background.
        while dial(&a, &target).is_err() {}
    }

    let listener = bind(Limits { handshakes: 1, ..Limits::default() });
    let _mute = TcpStream::connect(listener.local_addr()).unwrap();
    // TCP goes first: it queues behind the mute caller, who has then surely been counted.
    for protocol in [Protocol::Tcp, Protocol::Quic] {
        assert_eq!(failure(&a, &target(&b, listener.local_addr(), protocol)), Failure::Busy);
    }
}

#[test]
fn closing_wakes_accept_and_leaves_admitted_streams_open() {
    let [a, b] = identities();
    let listener = listen(&[&b]);
    let mut caller = dial(&a, &target(&b, listener.local_addr(), Protocol::Quic)).unwrap().stream;
    let server = listener.accept().unwrap().admit();
    thread::scope(|scope| {
        scope.spawn(|| assert!(listener.accept().is_none()));
        listener.close();
    });
    drop(listener);
    caller.sink.send(b"still here".into()).unwrap();
    drop(caller);
    assert_eq!(read_all(server.source), b"still here");
}

#[test]
fn a_taken_port_is_an_error_with_a_hint() {
    let first = listen(&[]);
    let error = Listener::bind(Some(first.local_addr()), &[]).err().unwrap();
    assert!(error.to_string().starts_with(&format!("cannot listen on {}", first.local_addr())));
    assert!(error.hint().contains("--listen"));
}
