//! What a staged file takes from where it is going: the owners, ACLs and xattrs that it would have had if
//! someone had written it there. Those that are replicated are set over these.

use std::fs::File;
use std::io;

use crate::folder::sys::{self, ACCESS_ACL, DEFAULT_ACL, Dir, Kind, Owner, Stat};

/// These vouch for, or give privileges to, one file's bytes. Like setuid, they must not pass to a peer's.
const BOUND_TO_BYTES: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];

#[derive(Clone, Debug, Default)]
pub struct Heritage {
    owner: Owner,
    setgid: bool,
    /// A directory's default ACL.
    acl: Option<Vec<u8>>,
    /// Those of a file that is replaced, its ACL among them.
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Heritage {
    /// For what is new in `dir`. Root gives it to the directory's owner. Others can only pass on the group.
    pub fn of_directory(dir: &Dir) -> io::Result<Self> {
        let (stat, root) = (sys::stat(dir)?, sys::is_root_user());
        let owner = Owner {
            user: root.then_some(stat.user),
            group: Some(if root || stat.is_setgid() { stat.group } else { sys::own_group() }),
        };
        Ok(Self { owner, setgid: stat.is_setgid(), acl: sys::xattr(dir, DEFAULT_ACL)?, xattrs: Vec::new() })
    }

    /// For what replaces the file `name`.
    pub fn of_file(dir: &Dir, name: &[u8]) -> io::Result<Self> {
        let file = dir.open_file(name)?;
        let stat = sys::stat(&file)?;
        let mut xattrs = Vec::new();
        for name in sys::xattr_names(&file)?.into_iter().filter(|name| !BOUND_TO_BYTES.contains(&&name[..])) {
            xattrs.extend(sys::xattr(&file, &name)?.map(|value| (name, value)));
        }
        let owner = Owner { user: sys::is_root_user().then_some(stat.user), group: Some(stat.group) };
        Ok(Self { owner, xattrs, ..Self::default() })
    }

    /// Keeps a staging directory from passing on the default ACL of the folder's root.
    pub fn clear(dir: &Dir) -> io::Result<()> {
        sys::xattr(dir, DEFAULT_ACL)?.map_or(Ok(()), |_| sys::remove_xattr(dir, DEFAULT_ACL))
    }

    /// Gives a staged file or directory its heritage and `mode`, and returns its `stat`.
    pub fn bestow(&self, staged: &File, mode: u16) -> io::Result<Stat> {
        let mut stat = sys::stat(staged)?;
        let is_directory = stat.kind == Kind::Directory;
        let wrong_owner = !self.owner.matches(&stat);
        let wrong_setgid = is_directory && stat.is_setgid() != self.setgid;
        if !wrong_owner
            && !wrong_setgid
            && self.acl.is_none()
            && self.xattrs.is_empty()
            && stat.print.mode == mode
        {
            return Ok(stat);
        }
        if wrong_owner {
            sys::set_owner(staged, b"", self.owner)?;
        }
        let names = if is_directory { &[ACCESS_ACL, DEFAULT_ACL][..] } else { &[ACCESS_ACL] };
        let acls = self.acl.iter().flat_map(|acl| names.iter().map(move |name| (*name, acl)));
        let xattrs = self.xattrs.iter().map(|(name, value)| (&name[..], value));
        // An access ACL sets the mode, and only a file that its owner can write takes other xattrs.
        let (acls, others): (Vec<_>, Vec<_>) = xattrs.chain(acls).partition(|(name, _)| *name == ACCESS_ACL);
        if !others.is_empty() {
            sys::set_mode(staged, &stat, mode | 0o600)?;
        }
        others.into_iter().chain(acls).try_for_each(|(name, value)| sys::set_xattr(staged, name, value))?;
        stat.set_setgid(self.setgid);
        sys::set_mode(staged, &stat, mode)?;
        sys::stat(staged)
    }

    /// The same for a symlink, which has only an owner.
    pub fn bestow_on_link(&self, dir: &Dir, name: &[u8]) -> io::Result<Stat> {
        match dir.stat(name)? {
            stat if self.owner.matches(&stat) => Ok(stat),
            _ => sys::set_owner(dir, name, self.owner).and_then(|()| dir.stat(name)),
        }
    }
}
