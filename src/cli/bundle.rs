//! `puente bundle`

use std::fs::File;
use std::io::{BufReader, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Instant;

use bytesize::ByteSize;
use clap::Subcommand;
use serde_json::json;

use super::summary::{self, Visit};
use super::text::{self, count, size};
use super::{Context, Exit, Failure, Outcome, Stop, route};
use crate::bundle::{
    self, Carrier, FAT32_FILE, Input, Intake, Opened, Reader, VolumeWriter, Volumes, Written, volume_path,
};
use crate::error::{Doing, shown};
use crate::exchange::{self, Hooked, hooked};
use crate::replica::peers::Peer;
use crate::replica::{Held, Replica, real_path};
use crate::session::Report;
use crate::{Error, Result};

const AFTER_HELP: &str = "\
Pair two replicas that never meet, by swapping what `puente id` prints:
  office$ puente peer add ship SHIP-ID
  ship$   puente peer add office OFFICE-ID

Then carry bundles both ways. A reply says what has arrived, so the next bundle is small:
  office$ puente bundle create /media/stick/to-ship --for ship
  ship$   puente bundle apply /media/stick/to-ship
  ship$   puente bundle create /media/stick/to-office --for office
  office$ puente bundle apply /media/stick/to-office";

/// Sync by a file that someone carries
///
/// A bundle is signed by its writer and encrypted to its reader. Applying one twice, late or out of order
/// is harmless, and a lost one costs only time.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Create(Create),
    Apply(Apply),
}

/// Write the list of files, and the content that a peer is not known to hold
#[derive(clap::Args)]
struct Create {
    /// Where to write it, outside the folder; - is stdout
    file: PathBuf,
    /// The peer that alone can read it
    #[arg(long = "for", value_name = "NAME")]
    reader: String,
    /// Write at most this much, such as 8GB; the next bundle with this option goes on from there
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    max_size: Option<u64>,
    /// Go on in FILE.002, FILE.003 and so on after this much [default: the most that FAT32 holds]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    volume_size: Option<u64>,
    /// Go ahead although most of the files here are gone
    #[arg(long)]
    allow_mass_delete: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// Take in bundles from trusted peers
#[derive(clap::Args)]
struct Apply {
    /// A bundle, or the first of its volumes; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// List what would change, and change no file
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Go ahead although most of the files here are gone
    #[arg(long)]
    allow_mass_delete: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

fn bytes(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|size| size.0 >= 1000);
    size.map(|size| size.0).ok_or("expected a size from 1kB up, such as 700MB or 4GiB")
}

fn is_dash(file: &Path) -> bool {
    file.as_os_str() == "-"
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let replica = context.replica()?;
        context.defer_to_server(&replica)?;
        match self.command {
            Command::Create(create) => create.run(context, &replica),
            Command::Apply(apply) => apply.run(context, &replica),
        }
    }
}

/// The guard's usual hint names `sync`.
fn guarded(error: impl Into<Failure>) -> Failure {
    let failure = error.into();
    if failure.exit != Exit::Guarded {
        return failure;
    }
    failure.hint("if that was meant, add --allow-mass-delete; if not, `puente restore` brings them back")
}

fn unwritten(error: Error) -> Failure {
    let is_full = matches!(&error, Error::Io { source, .. } if source.kind() == ErrorKind::StorageFull);
    let failure = guarded(error);
    if is_full {
        failure.hint("free some space, or send it in several trips with --max-size")
    } else {
        failure
    }
}

impl Create {
    fn run(self, context: &Context<'_>, replica: &Replica) -> Outcome {
        let peers = replica.peers()?;
        let peer = peers.named(&self.reader).ok_or_else(|| {
            route::unknown(&peers, self.reader.as_ref())
                .hint("run `puente id` there, and `puente peer add NAME ID` here")
        })?;
        let path = self.destination(context, replica)?;
        let (mut written, mut volumes) = (Written::default(), Vec::new());
        let report = hooked(replica, &peer.name, context.progress, || {
            let held = context.hold(replica)?;
            let reader = Reader::of(bundle::admit(&held, peer.id)?.id, &replica.contacts()?);
            let create = |carrier: &Carrier<'_>| {
                let (scanned, mut report) = (carrier.scan(&[reader])?, Report::default());
                (written, volumes) = self.write(context, carrier, peer, path.as_deref())?;
                (report.here.problems, report.here.notices) = (scanned.problems, scanned.notices);
                Ok(report)
            };
            let carry = || bundle::carry(&held, &peer.name, context.progress, self.allow_mass_delete, create);
            Ok::<_, Stop>(context.with_progress(carry).map_err(unwritten)?)
        })?;
        let problems = [&report.here.problems[..], &written.problems].concat();
        if self.json {
            let volume = |path: &PathBuf| text::with_path(json!({}), "path", text::bytes_of(path));
            context.console.json(&json!({
                "peer": peer.name,
                "bytes": written.bytes,
                "files": written.files,
                "files_left": written.files_left,
                "volumes": Vec::from_iter(volumes.iter().map(volume)),
                "problems": summary::problems_json(&problems),
            }));
        }
        self.describe(context, &written, &volumes);
        Ok(context.remark(None, &report.here.notices, &problems))
    }

    /// `None` for stdout.
    fn destination(&self, context: &Context<'_>, replica: &Replica) -> Result<Option<PathBuf>, Failure> {
        if is_dash(&self.file) {
            let fault = match () {
                () if self.json => "the bundle and the JSON cannot both go to stdout",
                () if self.volume_size.is_some() => "stdout has no volumes",
                () if context.console.is_watched() => "a bundle is not written to a terminal",
                () => return Ok(None),
            };
            return Err(Failure::new(fault).hint("name a file for the bundle"));
        }
        let given = context.path(&self.file);
        // The link to a pipe, as in /dev/fd, leads to no real path.
        let path = if given.exists() && !given.is_file() { given } else { real_path(&given)? };
        let fault = match () {
            () if path.is_dir() => "is a directory",
            () if path.starts_with(replica.path()) => "is inside the folder, where it would be synced",
            () => return Ok(Some(path)),
        };
        Err(Failure::new(format!("{} {fault}; nothing was written", shown(&path)))
            .hint("name a file outside the folder; a relative path starts from the directory given to -C"))
    }

    fn write(
        &self,
        context: &Context<'_>,
        carrier: &Carrier<'_>,
        peer: &Peer,
        path: Option<&Path>,
    ) -> Result<(Written, Vec<PathBuf>)> {
        let Some(path) = path else {
            return carrier.create(peer.id, self.max_size, context.console.stdout(), |_| Ok(Vec::new()));
        };
        let failed = || format!("write {}", shown(path));
        // A pipe or a device must not be replaced.
        if path.exists() && !path.is_file() {
            let out = File::options().write(true).open(path).doing(failed)?;
            return carrier.create(peer.id, self.max_size, out, |_| Ok(vec![path.to_owned()]));
        }
        let out = VolumeWriter::create(path, self.volume_size.unwrap_or(FAT32_FILE)).doing(failed)?;
        carrier.create(peer.id, self.max_size, out, |out| out.finish().doing(failed))
    }

    fn describe(&self, context: &Context<'_>, written: &Written, volumes: &[PathBuf]) {
        let (console, peer) = (context.console, &self.reader);
        let content =
            format!("{}, with the content of {}", size(written.bytes), count(written.files, "file"));
        match volumes {
            [first, ..] if !self.json && (console.is_watched() || context.verbose > 0) => {
                console.out(format!("Wrote {} for {peer}: {content}.", shown(first)));
            }
            [] if context.verbose > 0 => console.err(format!("Wrote a bundle for {peer}: {content}.")),
            _ => {}
        }
        if let [_, .., last] = volumes {
            let number = volumes.len();
            console.err(format!(
                "notice: the bundle has {number} volumes, up to {}; carry them all",
                shown(last)
            ));
        }
        if written.files_left > 0 {
            console.err(format!(
                "notice: the bundle is full, with {} left; the next one with --max-size goes on from there",
                count(written.files_left, "file")
            ));
        } else if written.continues {
            console.err(format!("notice: this was the last trip; {peer} needs the earlier bundles too"));
        }
    }
}

impl Apply {
    /// One bad bundle does not keep the others from being taken.
    fn run(self, context: &Context<'_>, replica: &Replica) -> Outcome {
        let (mut visits, mut untold) = (Vec::<Visit>::new(), None);
        for file in self.files.iter().filter(|file| !self.has_volume_before(file)) {
            let name = if is_dash(file) { "stdin".into() } else { shown(file) };
            let visit = match self.take(context, replica, file, &mut untold) {
                Ok(visit) => {
                    // Its apply has tried every pending path again.
                    visits.iter_mut().flat_map(|it| &mut it.outcome).for_each(|it| it.here.problems.clear());
                    visit
                }
                Err(Stop::Failed(failure)) => Visit::failed(&name, guarded(failure)),
                Err(served) => return Err(served),
            };
            self.describe(context, &visit);
            visits.push(visit);
        }
        Ok(summary::conclude(context, &Vec::from_iter(&visits), untold.as_ref(), self.dry_run, self.json))
    }

    /// Whether `file` is a later volume of another that is named, as by `FILE*`.
    fn has_volume_before(&self, file: &Path) -> bool {
        let number = file.extension().and_then(|number| number.to_str()?.parse::<usize>().ok());
        let index = number.filter(|&number| number > 1).map(|number| number - 1);
        index.is_some_and(|index| self.files.iter().any(|first| volume_path(first, index) == file))
    }

    /// Takes one bundle, between the hooks. The failure of one after goes to `untold`.
    fn take(
        &self,
        context: &Context<'_>,
        replica: &Replica,
        file: &Path,
        untold: &mut Option<Failure>,
    ) -> Result<Visit, Stop> {
        let (started, bundle) = (Instant::now(), Opened::new(open(context, file)?, &replica.identity()?)?);
        let peer = bundle::admit(&*context.hold(replica)?, bundle.head.writer)?.name;
        let hooks = (!self.dry_run).then(|| Hooked::new(replica, &peer)).transpose()?;
        hooks.iter().try_for_each(|hooks| hooks.before(context.progress))?;
        let outcome = self.take_held(context, &*context.hold(replica)?, bundle);
        let told = hooks.iter().try_for_each(|hooks| hooks.after(context.progress));
        *untold = untold.take().or(told.err().map(Failure::from));
        Ok(Visit { peer, outcome: Ok(outcome?), elapsed: started.elapsed() })
    }

    fn take_held(&self, context: &Context<'_>, held: &Held, bundle: Opened<'_>) -> Result<Report> {
        let (head, peer) = (bundle.head.clone(), bundle::admit(held, bundle.head.writer)?);
        let take = |carrier: &Carrier<'_>| {
            let mut intake = Intake::begin(carrier, &[], self.dry_run)?;
            intake.take(bundle, &peer)?;
            intake.finish(&[peer.id])
        };
        let outcome = context.with_progress(|| {
            bundle::carry(held, &peer.name, context.progress, self.allow_mass_delete, take)
        });
        match &outcome {
            _ if self.dry_run => {}
            Ok(report) => bundle::note_taken(&held.replica, &head, report),
            Err(error) => exchange::note_failure(&held.replica, Some(peer.id), error),
        }
        outcome
    }

    fn describe(&self, context: &Context<'_>, visit: &Visit) {
        let (console, peer) = (context.console, &visit.peer);
        let (Ok(Report { here, .. }), false) = (&visit.outcome, self.dry_run) else {
            return visit.announce(context, self.dry_run, self.json, false);
        };
        if !self.json && (console.is_watched() || context.verbose > 0) {
            let changes =
                if here.counts.total() > 0 { &summary::changes(here.counts) } else { "no file changed" };
            console.out(format!("Applied a bundle from {peer}: {changes}."));
        }
        context.remark(None, &here.notices, &[]);
    }
}

fn open<'a>(context: &Context<'a>, file: &Path) -> Result<Input<'a>, Failure> {
    let (stdin, path) = (context.console.stdin(), context.path(file));
    if is_dash(file) && stdin.is_terminal() {
        return Err(Failure::new("a bundle is not read from a terminal").hint("name its file, or pipe it in"));
    }
    let opened = match () {
        () if is_dash(file) => Ok(Input::Stream(Box::new(BufReader::new(stdin)))),
        () if path.is_dir() => Err(ErrorKind::IsADirectory.into()),
        () if path.is_file() => Volumes::open(&path).map(Input::Files),
        () => File::open(&path).map(|pipe| Input::Stream(Box::new(BufReader::new(pipe)))),
    };
    Ok(opened.doing(|| format!("read {}", shown(&path)))?)
}
