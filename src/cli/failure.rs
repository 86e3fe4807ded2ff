//! How a command ends: exit codes, and the hint that goes with each error.

use std::io::ErrorKind;
use std::sync::Arc;

use super::console::Console;
use crate::Error;
use crate::daemon::{Access, Control};
use crate::error::shown;
use crate::replica::Held;
use crate::replica::peers::Unwelcome;

/// Where several apply, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    /// Conflicts remain, or the sides differ.
    Differs,
    Incomplete,
    Unreachable,
    Guarded,
    Error,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Differs => 1,
            Self::Error => 2,
            Self::Incomplete => 3,
            Self::Unreachable => 4,
            Self::Guarded => 5,
        }
    }

    pub fn from_code(code: u8) -> Self {
        let others = [Self::Done, Self::Differs, Self::Incomplete, Self::Unreachable, Self::Guarded];
        others.into_iter().find(|exit| exit.code() == code).unwrap_or(Self::Error)
    }

    pub fn differs_if(differs: bool) -> Self {
        if differs { Self::Differs } else { Self::Done }
    }
}

pub type Outcome = Result<Exit, Stop>;

/// Why a command goes no further in this process.
pub enum Stop {
    Failed(Failure),
    /// A server holds the replica, and must run the command instead.
    Served(Control),
}

impl Stop {
    pub fn unless_held(access: Access) -> Result<Arc<Held>, Self> {
        match access {
            Access::Held(held) => Ok(held),
            Access::Served(control) => Err(Self::Served(control)),
        }
    }
}

impl<E: Into<Failure>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// What happened, and what to do about it. Both are safe to print.
#[derive(Clone, Debug)]
pub struct Failure {
    pub message: String,
    pub hint: Option<String>,
    pub exit: Exit,
}

impl Failure {
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), hint: None, exit: Exit::Error }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn exit(self, exit: Exit) -> Self {
        Self { exit, ..self }
    }

    /// The document of a command that has no other.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({ "error": self.message, "hint": self.hint, "exit": self.exit.code() })
    }

    pub fn report(&self, console: &Console) -> Exit {
        console.err(format!("error: {}", self.message));
        if let Some(hint) = &self.hint {
            console.err(format!("hint: {hint}"));
        }
        self.exit
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match &error {
            Error::MassDelete { .. } => Exit::Guarded,
            Error::Disconnected(_) | Error::Refused(_) => Exit::Unreachable,
            Error::Cancelled => Exit::Incomplete,
            Error::Transport(error) if error.is_unreachable() => Exit::Unreachable,
            Error::Bundle(error) if error.is_unreachable() => Exit::Unreachable,
            _ => Exit::Error,
        };
        Self { message: error.to_string(), hint: hint(&error), exit }
    }
}

fn hint(error: &Error) -> Option<String> {
    let hint = match error {
        Error::Io { source, .. } => match source.kind() {
            ErrorKind::PermissionDenied => "check its permissions, and run as the user who owns the folder",
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space, and run the command again",
            ErrorKind::NotFound | ErrorKind::NotADirectory => "check the path, and that its disk is mounted",
            ErrorKind::ReadOnlyFilesystem => "mount the disk for writing",
            _ => return None,
        },
        Error::NotAReplica(_) => "if its disk is not mounted, mount it; `puente init` makes a new replica",
        Error::AlreadyAReplica(_) => "`puente status` describes it, and `puente sync` syncs it",
        Error::FolderReplaced(_) => "put the folder back, or mount its disk, and run the command again",
        Error::Locked(_) => "run the command again when that one has finished",
        Error::AlreadyServed(_) => "stop that server first; every other command works while it runs",
        Error::SameFolder(_) | Error::Nested { .. } => {
            "choose a directory outside the folder; a relative path starts from the directory given to -C"
        }
        Error::OverlapsPeer { .. } => {
            "each sync would copy the folder into itself; choose another directory, or `puente peer remove` one"
        }
        Error::BadFile { .. } => "correct the file, and run the command again; nothing was synced",
        Error::StoreVersion { .. } => "use the release of puente that wrote it, or a later one",
        Error::ProtocolVersion { .. } => "run the same release of puente on both sides",
        Error::Damaged(_) => {
            "your files are untouched; run `puente verify --repair` on that replica, and then sync"
        }
        Error::Protocol(_) => {
            "run `puente verify` on the peer; if you do not trust it, `puente peer remove` it"
        }
        Error::Disconnected(cause) if cause.kind() == ErrorKind::PermissionDenied => {
            "on the peer, run `puente peer add NAME ID` with the id that `puente id` prints here"
        }
        Error::Disconnected(_) | Error::Cancelled => "run the command again; it goes on where it stopped",
        Error::Unwelcome(Unwelcome::Disabled(_)) => "`puente peer enable NAME` lets it sync again",
        Error::Unwelcome(Unwelcome::Revoked) => {
            "if that replica is in good hands, run `puente id --new` there, and pair with it again"
        }
        Error::Refused(_) => "`puente peer list` on the peer shows how it regards this replica",
        Error::Hook { name: "before", .. } => {
            "nothing was synced; correct it under [hooks] in .puente/config.toml"
        }
        Error::Hook { .. } => "the changes are made, and the next sync gives it the same paths again",
        Error::UnsafeHooks(_) => {
            "run as the folder's owner; or let this user own .puente and that file, and nobody else write to them"
        }
        Error::PeerFailed(_) => "put that right on the peer, and run the command again",
        Error::MassDelete { .. } => {
            "if that was meant, run `puente sync --allow-mass-delete`; \
             if not, `puente restore` on that replica brings them back"
        }
        Error::WrongSecret { made_with, .. } => {
            return Some(format!("run as the user who made it, or set PUENTE_HOME={}", shown(made_with)));
        }
        Error::Identity(error) => error.hint(),
        Error::Bundle(error) => error.hint(),
        Error::Transport(error) => error.hint(),
    };
    Some(hint.to_owned())
}
