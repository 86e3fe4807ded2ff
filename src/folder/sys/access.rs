//! Owners and extended attributes.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, Gid, Uid, XattrFlags};
use rustix::io::Errno;

use super::Stat;

pub const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
pub const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

/// `None` leaves that one as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Owner {
    pub user: Option<u32>,
    pub group: Option<u32>,
}

impl Owner {
    pub fn matches(self, stat: &Stat) -> bool {
        self.user.is_none_or(|user| user == stat.user) && self.group.is_none_or(|group| group == stat.group)
    }
}

pub fn own_group() -> u32 {
    rustix::process::getegid().as_raw()
}

/// What we may not do, or the file system cannot, is left undone.
fn if_possible(outcome: rustix::io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(Errno::PERM | Errno::ACCESS | Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => Ok(()),
        other => Ok(other?),
    }
}

/// An empty `name` means `open` itself.
pub fn set_owner(open: impl AsFd, name: &[u8], owner: Owner) -> io::Result<()> {
    let (user, group) = (owner.user.map(Uid::from_raw_unchecked), owner.group.map(Gid::from_raw_unchecked));
    if_possible(fs::chownat(open, name, user, group, AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW))
}

/// The kernel allocates as much as it is offered, so the largest size that it allows is tried last.
fn sized(read: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> io::Result<Option<Vec<u8>>> {
    let into = |buffer: &mut [u8]| read(buffer).map(|len| buffer[..len].to_vec());
    match into(&mut [0; 512])
        .or_else(|error| if error == Errno::RANGE { into(&mut vec![0; 1 << 16]) } else { Err(error) })
    {
        Err(Errno::NODATA | Errno::NOSYS | Errno::OPNOTSUPP) => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub fn xattr(open: impl AsFd, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
    sized(|buffer| fs::fgetxattr(&open, name, buffer))
}

pub fn xattr_names(open: impl AsFd) -> io::Result<Vec<Vec<u8>>> {
    let names = sized(|buffer| fs::flistxattr(&open, buffer))?.unwrap_or_default();
    Ok(names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(Vec::from).collect())
}

pub fn set_xattr(open: impl AsFd, name: &[u8], value: &[u8]) -> io::Result<()> {
    if_possible(fs::fsetxattr(open, name, value, XattrFlags::empty()))
}

pub fn remove_xattr(open: impl AsFd, name: &[u8]) -> io::Result<()> {
    Ok(fs::fremovexattr(open, name)?)
}
