//! Drop boxes on a real S3 server, behind a relay that counts requests and spoils some.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use crate::network::{Host, listening};
use crate::support::{Folder, Run, Running, World, noise};

const SERVER: &str = "127.0.0.1:9000";
const RELAY: &str = "127.0.0.1:9001";
/// So that a few objects need several pages.
const PAGE: usize = 3;

#[derive(Clone, Copy)]
enum Fault {
    Busy,
    /// The answer breaks off after this many bytes.
    Cut(u64),
}

#[derive(Default)]
struct Relay {
    /// The first line of each request.
    requests: Mutex<Vec<String>>,
    /// Each strikes once, at the next request whose first line holds the text.
    faults: Mutex<Vec<(&'static str, Fault)>>,
}

impl Relay {
    /// The server closes each connection after one answer.
    fn pass(&self, mut client: TcpStream) -> io::Result<()> {
        let (mut request, mut head) = (BufReader::new(client.try_clone()?), String::new());
        while !head.ends_with("\r\n\r\n") && request.read_line(&mut head)? > 0 {}
        let line = head.lines().next().unwrap_or_default().to_owned();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        request.read_exact(&mut body)?;
        let fault = self.faults.lock().extract_if(.., |(text, _)| line.contains(*text)).next();
        self.requests.lock().push(line);
        let limit = match fault {
            Some((_, Fault::Busy)) => {
                return client
                    .write_all(b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
            }
            Some((_, Fault::Cut(bytes))) => bytes,
            None => u64::MAX,
        };
        let mut server = TcpStream::connect(SERVER)?;
        server.write_all(&[head.as_bytes(), &body].concat())?;
        io::copy(&mut server.take(limit), &mut client).and_then(|_| client.shutdown(Shutdown::Both))
    }

    /// The requests since the last call.
    fn heard(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock())
    }
}

/// A server with the bucket `fleet`, on this thread's host.
fn start() -> (Running, Arc<Relay>) {
    let mut moto = Command::new("moto_server");
    moto.args(["-H", "127.0.0.1", "-p", "9000"]).env("MOTO_S3_DEFAULT_MAX_KEYS", PAGE.to_string());
    let (server, listener) = (listening(9000, moto), TcpListener::bind(RELAY).unwrap());
    put("/fleet", "");
    let relay = Arc::new(Relay::default());
    let shared = relay.clone();
    thread::spawn(move || {
        for (client, relay) in listener.incoming().flatten().map(|client| (client, shared.clone())) {
            thread::spawn(move || relay.pass(client));
        }
    });
    (server, relay)
}

fn put(path: &str, body: &str) {
    let (mut server, mut answer) = (TcpStream::connect(SERVER).unwrap(), String::new());
    let head = format!("Host: {SERVER}\r\nContent-Type: text/plain\r\nContent-Length: {}", body.len());
    write!(server, "PUT {path} HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
    server.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}

fn sync_with(replica: &Folder, url: &str, variables: &[(&str, &str)]) -> Run {
    let mut command = replica.command(&["sync", "--peer", url]);
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("AWS_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env("AWS_ENDPOINT_URL", format!("http://{RELAY}")).envs(variables.iter().copied());
    Running::start(command).wait()
}

fn sync(replica: &Folder, url: &str) -> Run {
    sync_with(replica, url, &[("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")])
}

/// One server for all, since it takes seconds to start.
#[test]
fn a_bucket_is_a_drop_box() {
    let _host = Host::new();
    let (_server, relay) = start();
    requests_do_not_grow_with_the_files(&relay);
    a_listing_of_several_pages_is_read_to_its_end(&relay);
    a_large_upload_goes_in_parts_and_each_kind_of_request_is_tried_again(&relay);
    the_clients_variables_count_and_none_are_guessed(&relay);
}

fn requests_do_not_grow_with_the_files(relay: &Relay) {
    let requests = [2, 200].map(|files| {
        let (world, url) = (World::new(), format!("s3://fleet/count-{files}"));
        let [a, b] = world.acquainted(["a", "b"]);
        (0..files).for_each(|number| a.write(number.to_string(), number.to_string()));
        [&a, &b, &a, &b, &a].iter().for_each(|replica| sync(replica, &url).ok().is_silent());
        assert!(a.files() == b.files());
        let requests = relay.heard().len();
        sync(&a, &url).ok();
        assert_eq!(relay.heard().len(), 1, "an idle visit only lists");
        requests
    });
    assert_eq!(requests[0], requests[1]);
}

fn a_listing_of_several_pages_is_read_to_its_end(relay: &Relay) {
    let (world, url) = (World::new(), "s3://fleet/paged/");
    let [a, b] = world.acquainted(["a", "b"]);
    // These sort before any real object.
    (0..2 * PAGE).for_each(|number| put(&format!("/fleet/paged/puente1-!{number}"), "junk"));
    a.write("f", "found");
    sync(&a, url).ok();
    relay.heard();
    sync(&b, url).ok();
    assert_eq!(relay.heard().iter().filter(|line| line.contains("continuation-token")).count(), 2);
    assert_eq!(b.read("f"), "found");
}

fn a_large_upload_goes_in_parts_and_each_kind_of_request_is_tried_again(relay: &Relay) {
    let (world, url) = (World::new(), "s3://fleet/large");
    let [a, b] = world.acquainted(["a", "b"]);
    a.write("large", noise(1, 9_000_000));
    let busy = ["list-type", "?uploads", "partNumber=2", "PUT /fleet/large/", "DELETE "]
        .map(|text| (text, Fault::Busy));
    *relay.faults.lock() = [&busy[..], &[("GET /fleet/large/", Fault::Cut(3_000_000))]].concat();
    [&a, &b, &a].iter().for_each(|replica| _ = sync(replica, url).ok());
    assert!(relay.faults.lock().is_empty() && a.files() == b.files());
    assert_eq!(relay.heard().iter().filter(|line| line.contains("partNumber=")).count(), 2 + 2);
}

fn the_clients_variables_count_and_none_are_guessed(relay: &Relay) {
    let (world, url) = (World::new(), "s3://fleet/served");
    let [a, b] = world.acquainted(["a", "b"]);
    let _server = world.serve(&[&a]);
    a.write("f", "1");
    sync_with(&a, url, &[]).exits(2).complains("AWS_ACCESS_KEY_ID");
    assert_eq!(relay.heard(), [""; 0]);
    sync(&a, "s3://missing").exits(4).complains("NoSuchBucket");
    [&a, &b].iter().for_each(|replica| _ = sync(replica, url).ok());
    assert_eq!(b.read("f"), "1");
}
