//! The far end of a sync over ssh: one caller, on stdin and stdout. Whoever gets this far has logged in,
//! and has the rights of the login. If a forced command confines it, it must also prove its replica id.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::{env, io};

use super::{Access, claim};
use crate::causal::is_replica_name;
use crate::error::{Doing, shown};
use crate::exchange::Other;
use crate::folder::{Folder, Progress, Rules};
use crate::replica::identity::PublicId;
use crate::replica::{Replica, default_name, real_path, secret_dirs};
use crate::session::stream::Stream;
use crate::session::{self, Party};
use crate::transport::message::{encode, read};
use crate::transport::ssh::message::{Card, Found, MAX_MESSAGE, Machine, Occupant, Reply, Request, greeting};
use crate::transport::ssh::proof::Challenge;
use crate::transport::ssh::{SshError, stream};
use crate::{Error, Result};

mod unserved;

/// What the caller may do.
pub struct Login {
    /// Where a relative path starts.
    pub cwd: PathBuf,
    /// The one folder that it may visit.
    pub confined_to: Option<PathBuf>,
    /// It changes nothing, not even the peer list: an entry there would outlast its ssh key.
    pub read_only: bool,
    /// The one replica that it may be.
    pub only_caller: Option<PublicId>,
}

/// What the latest visit found.
enum Site {
    /// A caller that is no replica yet has no card.
    Replica {
        access: Access,
        id: PublicId,
        caller: Option<Card>,
    },
    Directory(PathBuf),
    Nothing,
}

impl Login {
    /// `pipes` are stdin and stdout. Returns when the caller hangs up, or its session ends.
    pub fn attend(&self, pipes: [BorrowedFd<'_>; 2], progress: &Progress) -> Result<()> {
        let [input, output] = pipes.map(|pipe| pipe.try_clone_to_owned());
        let mut stream = input.and_then(|input| stream([input, output?])).doing(|| "use stdin and stdout")?;
        stream.sink.send(greeting().into()).map_err(Error::Disconnected)?;
        let is_confined = self.confined_to.is_some() || self.read_only || self.only_caller.is_some();
        let challenge = is_confined.then(Challenge::random);
        let (site, proof) = self.await_begin(&mut stream, challenge)?;
        if let Err(refusal) = self.check_caller(&site, challenge, &proof) {
            drop(site);
            let error = refusal.into();
            session::refuse(stream, progress, &error);
            return Err(error);
        }
        // A caller that is no replica yet only rehearses.
        let nobody = || Card { id: PublicId([0; 32]), name: "directory".into() };
        match site {
            Site::Replica { access: Access::Served(control), caller, .. } => control
                .hand_over(caller.unwrap_or_else(nobody), self.read_only, pipes)
                .map_err(Error::Disconnected),
            Site::Replica { access: Access::Held(held), caller, .. } => {
                let Card { id, name } = caller.unwrap_or_else(nobody);
                let caller = Other { read_only: self.read_only, ..Other::new(Some(id), &name) };
                unserved::answer(held, caller, progress, stream)
            }
            Site::Directory(path) => self.answer_as_directory(&path, progress, stream),
            Site::Nothing => {
                let empty = tempfile::tempdir().doing(|| "make a temporary directory")?;
                self.answer_as_directory(empty.path(), progress, stream)
            }
        }
    }

    /// Answers visits. Returns what the last one found, and the proof that the caller began with.
    fn await_begin(&self, stream: &mut Stream, challenge: Option<Challenge>) -> Result<(Site, Vec<u8>)> {
        let mut site = None;
        loop {
            let (dir, caller, init) = match read(&mut stream.source, MAX_MESSAGE)
                .map_err(Error::Disconnected)?
            {
                Request::Visit { dir, caller, init } => (dir, caller, init),
                Request::Begin { proof } => {
                    let site = site.ok_or_else(|| Error::protocol("it began a session with no folder"))?;
                    return Ok((site, proof.unwrap_or_default()));
                }
            };
            site = None;
            let visited = self.locate(Path::new(OsStr::from_bytes(&dir))).and_then(|path| {
                let Some(path) = path else { return Ok(Reply::Confined) };
                if caller.as_ref().zip(self.only_caller).is_some_and(|(caller, only)| caller.id != only) {
                    return Ok(Reply::OtherCaller);
                }
                let occupant;
                (occupant, site) = self.visit(&path, caller, init)?;
                let path = path.into_os_string().into_encoded_bytes();
                Ok(Reply::Found(Found { path, machine: Machine::this(), occupant, challenge }))
            });
            let reply = visited.unwrap_or_else(|error| Reply::Failed(error.to_string()));
            stream.sink.send(encode(&reply)).map_err(Error::Disconnected)?;
        }
    }

    fn check_caller(&self, site: &Site, challenge: Option<Challenge>, proof: &[u8]) -> Result<(), SshError> {
        match (site, challenge) {
            (Site::Replica { id, caller: Some(caller), .. }, Some(challenge)) => {
                if challenge.is_answered(caller.id, *id, proof) { Ok(()) } else { Err(SshError::Unproved) }
            }
            _ if self.only_caller.is_some() => Err(SshError::Unproved),
            _ => Ok(()),
        }
    }

    /// The real path that the caller means, or `None` if it may not go there.
    fn locate(&self, dir: &Path) -> Result<Option<PathBuf>> {
        let meant = expand_home(dir).and_then(|dir| real_path(&self.cwd.join(dir)));
        let Some(only) = &self.confined_to else { return meant.map(Some) };
        let only = real_path(&self.cwd.join(expand_home(only)?))?;
        let names_none = dir.components().all(|part| part == Component::CurDir);
        Ok((names_none || meant.is_ok_and(|meant| meant == only)).then_some(only))
    }

    /// It does not wait for a lock, because the caller holds its own.
    fn visit(&self, path: &Path, caller: Option<Card>, init: bool) -> Result<(Occupant, Option<Site>)> {
        if caller.as_ref().is_some_and(|caller| !is_replica_name(&caller.name)) {
            return Err(Error::protocol("it has a bad replica name"));
        }
        if let Some(caller) = caller.as_ref().filter(|_| init && !self.read_only) {
            let (replica, _) = Replica::init(path, &default_name(path, Some(&caller.name)))?;
            if replica.id() != caller.id {
                replica.edit_peers(|peers| peers.introduce(&caller.name, caller.id, None))?;
            }
        }
        let Some(replica) = Replica::find(path)? else {
            return Ok(match path.is_dir() {
                true => (Occupant::Directory, Some(Site::Directory(path.to_owned()))),
                false => (Occupant::Nothing, Some(Site::Nothing)),
            });
        };
        let card = Card { id: replica.id(), name: replica.name().to_owned() };
        let [access] = match claim([&replica], None, |_| Err(Error::Locked(path.to_owned()))) {
            Err(Error::Locked(_)) => return Ok((Occupant::Busy(card), None)),
            claimed => claimed?,
        };
        let writers = match &access {
            Access::Held(held) => held.writers()?,
            Access::Served(control) => control.greeting.writers.clone(),
        };
        let peers = replica.peers()?;
        let lists_caller = caller.as_ref().is_some_and(|caller| peers.with_id(caller.id).is_some());
        let site = Site::Replica { access, id: card.id, caller };
        Ok((Occupant::Replica { card, lists_caller, writers }, Some(site)))
    }

    /// For a comparison, or the dry run of a first meeting.
    fn answer_as_directory(&self, path: &Path, progress: &Progress, stream: Stream) -> Result<()> {
        let (folder, rules) = (&Folder::ephemeral(path, &secret_dirs())?, &Rules::default());
        session::answer(&Party { folder, rules, progress, peer: "a directory" }, self.read_only, stream)
            .map(drop)
    }
}

/// Does what a shell would with a leading `~` or `~USER`.
fn expand_home(path: &Path) -> Result<PathBuf> {
    let mut parts = path.iter();
    let Some(user) = parts.next().and_then(|first| first.as_bytes().strip_prefix(b"~")) else {
        return Ok(path.to_owned());
    };
    let home = if user.is_empty() { env::home_dir() } else { home_of(OsStr::from_bytes(user)) };
    let unknown = || io::Error::other("there is no such home directory");
    Ok(home.ok_or_else(unknown).doing(|| format!("find {}", shown(path)))?.join(parts))
}

fn home_of(user: &OsStr) -> Option<PathBuf> {
    let entry = Command::new("getent").args(["--", "passwd"]).arg(user).output().ok()?.stdout;
    entry.split(|&byte| byte == b':').nth(5).map(|home| OsStr::from_bytes(home).into())
}
