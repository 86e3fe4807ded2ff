//! Why ssh did not lead to the peer, and what to do about it.

/// Every text in it is safe to print.
#[derive(Debug, thiserror::Error)]
pub enum SshError {
    #[error("cannot use \"{word}\" for ssh: {reason}")]
    Spelling { word: String, reason: &'static str },
    #[error("the peer list names an ssh command, and belongs to another user; it was not run")]
    ForeignCommand,
    #[error("cannot start {program}: {reason}")]
    NotStarted { program: String, reason: String },
    #[error("ssh to {login} failed{said}")]
    Failed { login: String, said: String },
    #[error("puente did not start on {login} within {seconds} s")]
    Silent { login: String, seconds: u64 },
    #[error("{login} cannot find or run the program {program}{said}")]
    NoProgram { login: String, program: String, said: String },
    #[error("{login} printed \"{line}\" where puente should have spoken; nothing was changed")]
    Noise { login: String, line: String },
    #[error(
        "the versions differ: {login} has {theirs}, and this is {}; nothing was changed",
        super::message::version()
    )]
    Version { login: String, theirs: String },
    #[error("the login on {login} ended before puente spoke{said}")]
    Ended { login: String, said: String },
    #[error("this ssh key is confined to another folder on {0}; nothing was changed")]
    Confined(String),
    #[error("this ssh key is for another replica than the one that called; nothing was changed")]
    OtherCaller,
    #[error("the caller did not prove its replica id; nothing was changed")]
    Unproved,
    #[error("{0} is not a replica; nothing was changed")]
    NotAReplica(String),
    #[error("{location} is another replica than the peer {peer}; nothing was changed")]
    OtherReplica { location: String, peer: String },
    #[error("{0} is in use by another puente process")]
    Busy(String),
}

impl SshError {
    pub fn is_unreachable(&self) -> bool {
        matches!(
            self,
            Self::Failed { .. } | Self::Silent { .. } | Self::Confined(_) | Self::OtherCaller | Self::Busy(_)
        )
    }

    pub fn hint(&self) -> &'static str {
        match self {
            Self::Spelling { .. } => {
                "write USER@HOST:DIR, or give the host an alias in ~/.ssh/config; a local directory is ./DIR"
            }
            Self::ForeignCommand => "run as the user who owns .puente, or give --ssh-command yourself",
            Self::NotStarted { .. } => "install an ssh client, or name one with --ssh-command",
            Self::Failed { .. } => {
                "check that plain `ssh` logs in there; --ssh-command gives it options, such as a key or a port"
            }
            Self::Silent { .. } => "check that `ssh HOST true` returns, with no login script that waits",
            Self::NoProgram { .. } => {
                "install puente there, or give its full path with --remote-path; ssh's PATH is often a short one"
            }
            Self::Noise { .. } => {
                "a login script there, such as ~/.bashrc, must print only in interactive shells; \
                 `ssh HOST true` should print nothing. If it does print nothing, check --remote-path"
            }
            Self::Version { .. } => {
                "run the same release of puente on both sides; --remote-path chooses the far one"
            }
            Self::Ended { .. } => {
                "the far program may be another version: compare `ssh HOST puente --version` with this one; \
                 --remote-path chooses it"
            }
            Self::Confined(_) => {
                "name the folder that authorized_keys there gives this key, or write HOST: with no directory"
            }
            Self::OtherCaller | Self::Unproved => {
                "compare `puente id` here with the --caller that authorized_keys there gives this key"
            }
            Self::NotAReplica(_) => {
                "if its disk is not mounted, mount it; to start a new replica there, add --init"
            }
            Self::OtherReplica { .. } => {
                "check the path and the disk; to merge the two folders, run `puente sync --peer HOST:DIR --init`"
            }
            Self::Busy(_) => "try again when that one has finished",
        }
    }
}
