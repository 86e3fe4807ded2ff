//! A running `puente serve`, whose log a test can wait on.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::{Run, Running};

/// Only there to turn a hang into a failure.
const HANG: Duration = Duration::from_secs(120);

/// Dropping it is a `kill -9`.
pub struct Server {
    /// `HOST:PORT`
    pub address: String,
    http: Option<String>,
    process: Running,
    log: Receiver<String>,
}

impl Server {
    /// Returns once the server is ready for peers and for commands.
    pub fn start(command: Command) -> Self {
        let mut process = Running::start(command);
        let (stderr, (lines, log)) = (process.child().stderr.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            BufReader::new(stderr).lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
        });
        let mut server = Self { address: String::new(), http: None, process, log };
        while server.address.is_empty() {
            let line = server.await_log("");
            let after = |words| Some(line.split_once(words)?.1.split('"').next()?.to_owned());
            server.http = server.http.take().or(after("HTTP at http://"));
            server.address = after("listening on ").unwrap_or_default();
        }
        server
    }

    /// Waits for one line of the log after another, until `is_done`.
    #[track_caller]
    pub fn await_sync(&self, is_done: impl Fn() -> bool) {
        while !is_done() {
            self.await_log("");
        }
    }

    /// Makes a request such as `GET /status`. The run's code is the status, and its stdout the body.
    pub fn http(&self, request: &str, headers: &[&str]) -> Run {
        let (mut socket, mut response) =
            (TcpStream::connect(self.http.as_ref().unwrap()).unwrap(), String::new());
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        socket.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        Run { code: head.split(' ').nth(1).unwrap().parse().ok(), stdout: body.into(), stderr: head.into() }
    }

    /// Keeps the server from running while `change` does.
    pub fn frozen(&mut self, change: impl FnOnce()) {
        let pid = Pid::from_child(self.process.child());
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        change();
        kill_process(pid, Signal::CONT).unwrap();
    }

    /// The next line of the log that holds `part`.
    #[track_caller]
    pub fn await_log(&self, part: &str) -> String {
        let mut skipped = Vec::new();
        loop {
            match self.log.recv_timeout(HANG) {
                Ok(line) if line.contains(part) => return line,
                Ok(line) => skipped.push(line),
                Err(error) => panic!("the server never logged {part:?} ({error}): {skipped:#?}"),
            }
        }
    }

    /// Sends SIGTERM. The run's stderr is the rest of the log.
    pub fn stop(mut self) -> Run {
        kill_process(Pid::from_child(self.process.child()), Signal::TERM).unwrap();
        let run = self.process.wait();
        Run { stderr: self.log.iter().collect::<Vec<_>>().join("\n"), ..run }
    }
}
