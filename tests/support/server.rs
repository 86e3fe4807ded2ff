//! A running `puente serve`, whose log a test can wait on.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{Run, Running};

/// Only there to turn a hang into a failure.
const HANG: Duration = Duration::from_secs(120);

/// Dropping it is a `kill -9`.
pub struct Server {
    /// `HOST:PORT`
    pub address: String,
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
        let mut server = Self { address: String::new(), process, log };
        server.address = server.await_log("listening on ").rsplit(' ').next().unwrap().to_owned();
        server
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
