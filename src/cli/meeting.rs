//! Bringing two folders together for a sync or a comparison, wherever the second one is.

use std::path::Path;
use std::sync::Arc;
use std::{io, thread};

use tempfile::TempDir;

use super::route::Route;
use super::ssh::Intent;
use super::{Context, Failure, Stop};
use crate::daemon::{Access, Control, Daemon};
use crate::error::{Doing, shown};
use crate::exchange::{self, Other};
use crate::folder::supply::Supplier;
use crate::folder::{Folder, Progress, Rules, Work, joined};
use crate::ledger::Tree;
use crate::replica::identity::PublicId;
use crate::replica::peers::Peer;
use crate::replica::{Held, Replica, check_apart, secret_dirs};
use crate::session::stream::Stream;
use crate::session::{self, Comparison, Options, Party, Report};
use crate::transport::{Address, dial_any, pipe, reach};
use crate::{Error, Result};

/// Both folders are ready, and stay locked until this is used or dropped.
pub struct Meeting {
    here: Near,
    there: Far,
    pub peer: Counterpart,
    /// The empty directory that stands in for a side that does not exist.
    _stand_in: Option<TempDir>,
}

/// The other side, as this one knows it.
#[derive(Clone)]
pub struct Counterpart {
    pub name: String,
    /// A plain directory has none.
    pub id: Option<PublicId>,
    /// Whether it is in the peer list here.
    pub listed: bool,
    read_only: bool,
}

/// A folder that this process has open.
enum Near {
    Replica(Arc<Held>),
    Plain(Box<Folder>),
}

enum Far {
    Near(Near),
    /// Served by another process, which is called in the name of this replica.
    Served(Control, Replica),
    /// With the server that this runs in, which may be connected already.
    Network(Replica, Box<Peer>, Option<Arc<Daemon>>),
    Connected(Stream),
}

impl Near {
    fn plain(path: &Path) -> Result<Self> {
        Ok(Self::Plain(Folder::ephemeral(path, &secret_dirs())?.into()))
    }

    fn folder(&self) -> &Folder {
        match self {
            Self::Replica(held) => &held.folder,
            Self::Plain(folder) => folder,
        }
    }

    fn replica(&self) -> Option<&Replica> {
        match self {
            Self::Replica(held) => Some(&held.replica),
            Self::Plain(_) => None,
        }
    }

    fn rules(&self) -> Result<Rules> {
        self.replica().map_or_else(|| Ok(Rules::default()), Replica::rules)
    }
}

impl Meeting {
    pub fn by(context: &Context<'_>, here: &Path, route: Route) -> Result<Self, Stop> {
        match route {
            Route::Directory(there) => Self::local(context, here, &there),
            Route::Peer(peer) => Self::with_peer(context, &Replica::at(here)?, peer),
            Route::DropBox(_) => Err(Failure::new("a drop box holds no folder to look at")
                .hint("`puente sync` exchanges changes through it")
                .into()),
            Route::Ssh(route) => route.meet(context, here, Intent::Look),
            Route::Address(address) => Self::at_address(context, &Replica::at(here)?, &address),
        }
    }

    /// Two directories on this machine. Either may be a plain one, which can only be looked at.
    pub fn local(context: &Context<'_>, here: &Path, there: &Path) -> Result<Self, Stop> {
        let near = |replica: &Option<Replica>, path| match replica {
            Some(replica) => context.hold(replica).map(Near::Replica),
            None => Ok(Near::plain(path)?),
        };
        let (ours, theirs) = (Replica::find(here)?, Replica::find(there)?);
        let (near, far) = match (&ours, &theirs) {
            (Some(ours), Some(theirs)) => {
                // The second lock would never come free.
                if let Err(same @ Error::SameFolder(_)) = check_apart(ours.path(), theirs.path()) {
                    return Err(same.into());
                }
                // A server that hangs must not be waited for while this side is locked.
                let probed = theirs.clone();
                context
                    .progress
                    .unless_cancelled(move || Control::connect(&probed).is_ok())
                    .map_err(unanswered)?;
                let [near, far] = context.claim([ours, theirs])?;
                let far = match far {
                    Access::Held(held) => Far::Near(Near::Replica(held)),
                    Access::Served(control) => Far::Served(control, ours.clone()),
                };
                (Near::Replica(Stop::unless_held(near)?), far)
            }
            _ => (near(&ours, here)?, Far::Near(near(&theirs, there)?)),
        };
        let name = theirs.as_ref().map_or_else(|| shown(there), |replica| replica.name().to_owned());
        Ok(Self::new(near, far, theirs.as_ref().map(Replica::id), name)?)
    }

    /// Like [`Self::local`], for a dry run of a first meeting: a directory that does not exist is empty.
    pub fn rehearsed(context: &Context<'_>, here: &Path, there: &Path) -> Result<Self, Stop> {
        let empty = tempfile::tempdir().doing(|| "make a temporary directory")?;
        let [near, far] = [here, there].map(|path| if path.exists() { path } else { empty.path() });
        let mut meeting = Self::local(context, near, far)?;
        if far != there {
            meeting.peer.name = shown(there);
        }
        Ok(Self { _stand_in: Some(empty), ..meeting })
    }

    /// The call is put off, so that the scan can run during the handshake.
    fn with_peer(context: &Context<'_>, replica: &Replica, peer: Box<Peer>) -> Result<Self, Stop> {
        let (here, id) = (Near::Replica(context.hold(replica)?), peer.id);
        let there = Far::Network(replica.clone(), peer, context.daemon.cloned());
        Ok(Self::new(here, there, Some(id), id.to_string())?)
    }

    /// The call comes first, since only it tells which peer this is.
    fn at_address(context: &Context<'_>, replica: &Replica, address: &Address) -> Result<Self, Stop> {
        let here = Near::Replica(context.hold(replica)?);
        // Even the name in the handshake would give away a peer that has a proxy.
        let direct = |peer: &&Peer| peer.proxy().is_none();
        let trusted: Vec<PublicId> = replica.peers()?.iter().filter(direct).map(|peer| peer.id).collect();
        if trusted.is_empty() {
            return Err(Failure::new("this replica trusts no peer that it may call directly")
                .hint("run `puente invite` on the other machine, and `puente join` here")
                .into());
        }
        let (identity, to) = (replica.identity()?, address.clone());
        let dialed = context.progress.unless_cancelled(move || dial_any(&identity, &to, &trusted));
        let dialed = dialed.map_err(unanswered)?.map_err(Error::from)?;
        Ok(Self::new(here, Far::Connected(dialed.stream), Some(dialed.peer), address.to_string())?)
    }

    /// With whatever is at the end of `stream`. A `here` that is not `held` is a plain directory, or none.
    pub fn connected(
        here: &Path,
        held: Option<Arc<Held>>,
        stream: Stream,
        id: Option<PublicId>,
        name: String,
    ) -> Result<Self, Stop> {
        let empty =
            (!here.exists()).then(tempfile::tempdir).transpose().doing(|| "make a temporary directory")?;
        let plain = || Near::plain(empty.as_ref().map_or(here, TempDir::path));
        let near = held.map_or_else(plain, |held| Ok(Near::Replica(held)))?;
        Ok(Self { _stand_in: empty, ..Self::new(near, Far::Connected(stream), id, name)? })
    }

    fn new(here: Near, there: Far, id: Option<PublicId>, name: String) -> Result<Self> {
        let peers = here.replica().map(Replica::peers).transpose()?.unwrap_or_default();
        id.iter().try_for_each(|&id| peers.check_welcome(id))?;
        let peer = match id.and_then(|id| peers.with_id(id)) {
            Some(peer) => {
                Counterpart { name: peer.name.clone(), id, listed: true, read_only: peer.read_only }
            }
            None => Counterpart { name, id, listed: false, read_only: false },
        };
        Ok(Self { here, there, peer, _stand_in: None })
    }

    /// Whether these are two replicas on this machine that have heard of a writer in common.
    pub fn share_history(&self) -> Result<bool> {
        let Near::Replica(ours) = &self.here else { return Ok(false) };
        let theirs = match &self.there {
            Far::Near(Near::Replica(theirs)) => &theirs.writers()?,
            Far::Served(control, _) => &control.greeting.writers,
            _ => return Ok(false),
        };
        Ok(!ours.writers()?.is_disjoint(theirs))
    }

    pub fn sync(self, context: &Context<'_>, options: Options) -> Result<Report, Failure> {
        let Self { here, there, peer, .. } = self;
        let progress = context.progress;
        if options.pull_only && peer.read_only {
            return Err(Failure::new("it is read-only here, so there is nothing to pull from it")
                .hint("to take its changes, run `puente peer add` again, without --read-only"));
        }
        there.converse(&here, progress, |connect| match &here {
            Near::Replica(held) => {
                exchange::call(held, Other::new(peer.id, &peer.name), options, progress, connect)
            }
            Near::Plain(folder) => session::call(
                &Party { folder, rules: &Rules::default(), progress, peer: &peer.name },
                options,
                connect,
            ),
        })
    }

    /// The other side stays within reach while `then` runs.
    pub fn compare<T>(
        self,
        context: &Context<'_>,
        then: impl FnOnce(&Comparison<'_>) -> T,
    ) -> Result<T, Failure> {
        let Self { here, there, peer, .. } = self;
        let rules = here.rules()?;
        let party =
            Party { folder: here.folder(), rules: &rules, progress: context.progress, peer: &peer.name };
        context.with_progress(|| match there {
            Far::Near(there) => {
                let other = Party { folder: there.folder(), rules: &there.rules()?, ..party };
                Ok(session::compare_folders(&party, &other, then)?)
            }
            there => {
                there.converse(&here, context.progress, |connect| session::compare(&party, connect, then))
            }
        })
    }

    /// Lets `borrow` change this side with the other's ledger and files at hand. Nothing is merged.
    pub fn borrow<T>(
        self,
        context: &Context<'_>,
        borrow: impl FnOnce(&Work<'_>, Tree<'_>, Option<&dyn Supplier>) -> Result<T>,
    ) -> Result<T, Failure> {
        let Self { here, there, peer, .. } = self;
        let (folder, rules, progress) = (here.folder(), &here.rules()?, context.progress);
        let party = Party { folder, rules, progress, peer: &peer.name };
        let then =
            |other: &Comparison<'_>| borrow(&folder.work(rules, progress)?, other.there, other.supplier());
        context.with_progress(|| {
            there.converse(&here, context.progress, |connect| session::compare(&party, connect, then)?)
        })
    }
}

pub fn stranger(place: impl std::fmt::Display) -> Failure {
    Failure::new(format!("{place} is a replica that this one has never met; nothing was changed"))
        .hint("check the path and the disk; to merge the two folders, add --init")
}

/// A call that is given up has not reached the peer.
pub fn unanswered(error: Error) -> Error {
    match error {
        Error::Cancelled => {
            Error::Disconnected(io::Error::other("it had not answered when the run was stopped"))
        }
        other => other,
    }
}

type Connect<'a> = Box<dyn FnOnce() -> Result<Stream> + 'a>;

impl Far {
    /// Runs the calling side of a session, which is told how to reach this one.
    fn converse<T>(
        self,
        caller: &Near,
        progress: &Progress,
        call: impl FnOnce(Connect<'_>) -> Result<T>,
    ) -> Result<T, Failure> {
        let connect: Connect<'_> = match self {
            Self::Near(there) => return answer_in_process(there, caller, call),
            Self::Served(control, caller) => {
                Box::new(move || control.session(caller.id(), caller.name()).map_err(Error::Disconnected))
            }
            Self::Network(caller, peer, Some(daemon)) => {
                Box::new(move || daemon.reach(&caller, &peer, progress).map_err(unanswered))
            }
            Self::Network(caller, peer, None) => {
                Box::new(move || reach(&caller, &peer, progress).map_err(unanswered))
            }
            Self::Connected(stream) => Box::new(|| Ok(stream)),
        };
        Ok(call(connect)?)
    }
}

fn answer_in_process<T>(
    there: Near,
    caller: &Near,
    call: impl FnOnce(Connect<'_>) -> Result<T>,
) -> Result<T, Failure> {
    let ((ours, theirs), progress) = (pipe::pair(), &Progress::default());
    thread::scope(|scope| {
        let answering = scope.spawn(move || match (&there, caller.replica()) {
            (Near::Replica(held), Some(caller)) => {
                exchange::answer(held, Other::new(Some(caller.id()), caller.name()), progress, theirs)
            }
            _ => {
                let party =
                    Party { folder: there.folder(), rules: &there.rules()?, progress, peer: "a directory" };
                session::answer(&party, false, theirs)
            }
        });
        let called = call(Box::new(|| Ok(ours)));
        if called.is_err() {
            progress.cancel();
        }
        match (called, joined(answering)) {
            // Only its words crossed the stream. Here we have the error itself, and so its hint.
            (Err(Error::PeerFailed(_)), Err(cause)) if !matches!(cause, Error::Cancelled) => {
                Err(cause.into())
            }
            (called, _) => Ok(called?),
        }
    })
}
