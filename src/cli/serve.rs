//! `puente serve`

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::thread;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Context, Exit, Failure, Outcome};
use crate::daemon::Daemon;
use crate::daemon::http::{Http, Token};
use crate::error::{Doing, shown};
use crate::replica::Replica;
use crate::transport::Address;

/// Keep folders in step with their peers, as changes happen
///
/// Watches each folder, stays connected to the peers that have an address, and answers those that call.
/// Runs in the foreground and logs to stderr, until SIGTERM or Ctrl-C. Several folders share one port,
/// for both UDP and TCP. Every other command still works on a folder while it is served.
#[derive(clap::Args)]
pub struct Args {
    /// The replicas to serve [default: the one that the working directory is in]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Where to listen; port 0 picks a free one [default: every address, port 7420]
    #[arg(long, value_name = "HOST:PORT", value_parser = socket_address)]
    listen: Option<SocketAddr>,
    /// Only answer peers: call none, and scan a folder for each session instead of watching it
    #[arg(long)]
    no_watch: bool,
    #[command(flatten)]
    listener: HttpOptions,
}

#[derive(clap::Args)]
pub struct HttpOptions {
    /// Answer /metrics and /status over HTTP; a bare port is on 127.0.0.1 [default port: 7421]
    #[arg(long, value_name = "[HOST:]PORT", value_parser = http_address)]
    #[arg(num_args = 0..=1, default_missing_value = "7421")]
    pub http: Option<SocketAddr>,
    /// Also answer POST /sync, for callers that send the token in this file
    #[arg(long, value_name = "FILE", requires = "http")]
    pub http_token_file: Option<PathBuf>,
}

fn http_address(text: &str) -> Result<SocketAddr, String> {
    match text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) if text.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']')) => socket_address(text),
        Err(_) => Err("expected PORT or HOST:PORT; put a directory before --http, not after it".into()),
    }
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.parse::<Address>().map_err(|invalid| invalid.to_string())?;
    let resolved = address.resolve().map_err(|error| error.to_string())?;
    resolved.first().copied().ok_or_else(|| "the host has no address".into())
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let replicas = replicas(context, &self.dirs)?;
        let HttpOptions { http, http_token_file } = self.listener;
        let token = http_token_file.map(|file| Token::read(&context.path(file))).transpose()?;
        let daemon = Daemon::start(
            replicas.clone(),
            self.listen,
            !self.no_watch,
            super::run_for_client,
            context.waiting(),
        )?;
        let http = http.map(|address| Http::bind(address, token)).transpose()?;
        let mut signals = Signals::new([SIGTERM, SIGINT]).doing(|| "listen for signals")?;
        let stoppable = daemon.clone();
        thread::spawn(move || signals.forever().for_each(|_| stoppable.stop()));

        for replica in &replicas {
            tracing::info!("serving {} as {}, id {}", shown(replica.path()), replica.name(), replica.id());
        }
        if let Some(http) = http {
            tracing::info!("answering HTTP at http://{}", http.address);
            http.serve(daemon.clone())?;
        }
        tracing::info!("listening on {}", daemon.address());
        daemon.run();
        tracing::info!("stopped");
        Ok(Exit::Done)
    }
}

/// The replicas at `dirs`, or else the one that the working directory is in.
pub fn replicas(context: &Context<'_>, dirs: &[PathBuf]) -> Result<Vec<Replica>, Failure> {
    if dirs.is_empty() {
        return Ok(vec![context.replica()?]);
    }
    let mut replicas: Vec<Replica> = Vec::new();
    for dir in dirs {
        let replica = Replica::at(&context.path(dir))?;
        match replicas.iter().find(|other| other.id() == replica.id()) {
            None => replicas.push(replica),
            Some(other) if other.path() == replica.path() => {}
            Some(other) => {
                let (one, other) = (shown(other.path()), shown(replica.path()));
                return Err(Failure::new(format!(
                    "{one} and {other} have the same id, so no peer could choose"
                ))
                .hint("one is a copy of the other; run `puente id --new` in the copy"));
            }
        }
    }
    Ok(replicas)
}
