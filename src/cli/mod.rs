//! The command line. Each command has a file with its `Args` and their `run`; all printing is here.
//!
//! A command reaches its replica and its output only through a [`Context`]. It may therefore run in
//! the server that holds the replica, and need not know.

mod alarm;
mod bundle;
mod conflicts;
mod console;
mod context;
mod diff;
mod directory;
mod drop;
mod dropbox;
mod edited;
mod failure;
mod gc;
mod get;
mod id;
mod init;
mod invite;
mod join;
mod lenders;
mod log;
mod ls;
mod man;
mod meeting;
mod naming;
mod patch;
mod peer;
mod place;
mod probe;
mod progress;
mod request;
mod resolve;
mod restore;
mod retire;
mod revoke;
mod roster;
mod route;
mod serve;
mod service;
mod ssh;
mod ssh_server;
mod status;
mod summary;
mod sync;
mod text;
mod tool;
mod tour;
mod transit;
mod units;
mod verify;
mod whereis;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{ArgAction, CommandFactory, Parser, Subcommand, ValueEnum};
use tracing::Dispatch;
use tracing::level_filters::LevelFilter;

use self::console::Console;
use self::context::Context;
use self::failure::{Exit, Failure, Outcome, Stop};
use crate::daemon::{Daemon, Invocation};
use crate::folder::Progress;

const AFTER_HELP: &str = "\
Sync two folders on this machine:
  puente -C ~/docs sync --peer /mnt/usb/docs --init

Sync with a machine that has ssh and puente:
  puente -C ~/docs sync --peer me@host:docs --init

Pair two machines, and keep them in step:
  first$  puente init /srv/www && puente serve /srv/www
  first$  puente -C /srv/www invite
  second$ puente join TICKET /srv/www
  second$ puente -C /srv/www sync

Exit codes:
  0  done, durably, on both sides
  1  conflicts remain, or the sides differ
  2  error or wrong usage
  3  some paths were not synced
  4  a peer could not be reached, or refused us
  5  held by a safety guard; nothing was deleted";

/// Keeps folders in step, both ways, and loses no version
#[derive(Parser)]
#[command(name = "puente", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    /// Run as if started in DIR
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 900)]
    directory: Option<PathBuf>,
    /// Say what is done; twice for a detailed log
    #[arg(short, long, action = ArgAction::Count, global = true, display_order = 901)]
    verbose: u8,
    /// How to write the log; json is one object a line
    #[arg(long, value_name = "FORMAT", default_value = "text", global = true, display_order = 902)]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    Sync(sync::Args),
    Status(status::Args),
    Diff(diff::Args),
    Ls(ls::Args),
    Get(get::Args),
    Conflicts(conflicts::Args),
    Resolve(resolve::Args),
    Log(log::Args),
    Restore(restore::Args),
    Whereis(whereis::Args),
    Request(request::Args),
    Drop(drop::Args),
    Verify(verify::Args),
    Gc(gc::Args),
    Bundle(bundle::Args),
    Serve(serve::Args),
    Invite(invite::Args),
    Join(join::Args),
    Peer(peer::Args),
    Id(id::Args),
    Service(service::Args),
    Man(man::Args),
    Completions(man::Completions),
    SshServer(ssh_server::Args),
}

impl Command {
    fn run(self, context: &Context<'_>) -> Outcome {
        match self {
            Self::Init(args) => args.run(context),
            Self::Sync(args) => args.run(context),
            Self::Status(args) => args.run(context),
            Self::Diff(args) => args.run(context),
            Self::Ls(args) => args.run(context),
            Self::Get(args) => args.run(context),
            Self::Conflicts(args) => args.run(context),
            Self::Resolve(args) => args.run(context),
            Self::Log(args) => args.run(context),
            Self::Restore(args) => args.run(context),
            Self::Whereis(args) => args.run(context),
            Self::Request(args) => args.run(context),
            Self::Drop(args) => args.run(context),
            Self::Verify(args) => args.run(context),
            Self::Gc(args) => args.run(context),
            Self::Bundle(args) => args.run(context),
            Self::Serve(args) => args.run(context),
            Self::Invite(args) => args.run(context),
            Self::Join(args) => args.run(context),
            Self::Peer(args) => args.run(context),
            Self::Id(args) => args.run(context),
            Self::Service(args) => args.run(context),
            Self::Man(args) => args.run(context),
            Self::Completions(args) => args.run(context),
            Self::SshServer(args) => args.run(context),
        }
    }
}

pub fn main() -> ExitCode {
    crate::folder::sys::heap::configure();
    let args: Vec<OsString> = std::env::args_os().collect();
    let cli = Cli::parse_from(&args);
    let streams =
        [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()].map(|it| it.try_clone_to_owned());
    let [Ok(stdin), Ok(stdout), Ok(stderr)] = streams else { return ExitCode::from(Exit::Error.code()) };
    let console = Console::new([stdin, stdout, stderr], std::env::vars_os().collect());
    if let Some(log) = cli.log(&console) {
        tracing::dispatcher::set_global_default(log).ok();
    }
    // Where the working directory is gone, absolute paths still work.
    let cwd = std::env::current_dir().unwrap_or_else(|_| ".".into());
    ExitCode::from(cli.run(&args, cwd, &console, None, &Progress::default()).code())
}

/// Whether the command in `args`, whichever it is, was given `--json`.
fn asks_for_json(args: &[OsString]) -> bool {
    let matches = Cli::command().try_get_matches_from(args).ok();
    std::iter::successors(matches.as_ref(), |matches| matches.subcommand().map(|(_, inner)| inner))
        .any(|matches| matches!(matches.try_get_one("json"), Ok(Some(true))))
}

/// Runs a command in a server, for the client that gave it.
fn run_for_client(
    Invocation { cwd, args, variables, streams, launcher }: Invocation,
    daemon: &Arc<Daemon>,
    progress: &Progress,
) -> u8 {
    let mut console = Console::new(streams, variables);
    console.launcher = launcher;
    let exit = match Cli::try_parse_from(&args) {
        Ok(cli) => {
            let _log = cli.log(&console).map(|log| tracing::dispatcher::set_default(&log));
            cli.run(&args, cwd, &console, Some(daemon), progress)
        }
        Err(_) => Failure::new("the `puente serve` that holds this replica does not know this command")
            .hint("restart it, so that it is the same release as this program")
            .report(&console),
    };
    exit.code()
}

impl Cli {
    fn run(
        self,
        args: &[OsString],
        cwd: PathBuf,
        console: &Console,
        daemon: Option<&Arc<Daemon>>,
        progress: &Progress,
    ) -> Exit {
        let start = self.directory.map_or_else(|| cwd.clone(), |directory| cwd.join(directory));
        let context = Context { start, verbose: self.verbose, console, daemon, progress };
        let exit = context.conclude(self.command.run(&context), &cwd, args);
        match console.loss() {
            Some(reason) => Failure::new(format!("cannot write the results: {reason}")).report(console),
            None => exit,
        }
    }

    fn log(&self, console: &Console) -> Option<Dispatch> {
        let level = match self.verbose {
            0 if !matches!(self.command, Command::Serve(_)) => return None,
            0 => LevelFilter::INFO,
            1 if !matches!(self.command, Command::Serve(_)) => LevelFilter::INFO,
            1 | 2 => LevelFilter::DEBUG,
            _ => LevelFilter::TRACE,
        };
        let log =
            tracing_subscriber::fmt().with_max_level(level).with_target(false).log_internal_errors(false);
        let log = log.with_writer(console.stderr());
        Some(match self.log_format {
            LogFormat::Text => log.into(),
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_definitions_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
