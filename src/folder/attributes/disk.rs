//! Reading and setting the attributes of one place.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use super::portable::id_in;
use super::{Mark, Marks, Replicated, acl, sum};
use crate::folder::Cause;
use crate::folder::record::Shown;
use crate::folder::sys::{self, ACCESS_ACL, DEFAULT_ACL, Dir, Owner, Stat};
use crate::ledger::{Attribute, Key, Value, XATTR_NAMESPACE};

/// An id is four bytes, and an access ACL has no mode in it.
pub type Raw = BTreeMap<Key, Vec<u8>>;

pub struct Place<'a> {
    dir: &'a Dir,
    name: &'a [u8],
    /// A symlink cannot be opened, and has only owners.
    file: Option<File>,
}

impl<'a> Place<'a> {
    pub fn open(dir: &'a Dir, name: &'a [u8], value: &Value) -> io::Result<Self> {
        let file = (!matches!(value, Value::Symlink(_))).then(|| dir.open_file(name)).transpose()?;
        Ok(Self { dir, name, file })
    }

    pub fn stat(&self) -> io::Result<Stat> {
        self.file.as_ref().map_or_else(|| self.dir.stat(self.name), sys::stat)
    }

    pub fn read(&self, replicated: Replicated) -> io::Result<(Stat, Raw)> {
        let stat = self.stat()?;
        let owners = [(Key::User, stat.user), (Key::Group, stat.group)].into_iter();
        let mut raw: Raw = owners
            .filter(|(key, _)| replicated.covers(key))
            .map(|(key, id)| (key, id.to_le_bytes().into()))
            .collect();
        let Some(file) = self.file.as_ref().filter(|_| replicated.xattrs || replicated.acls) else {
            return Ok((stat, raw));
        };
        for name in sys::xattr_names(file)? {
            let key = match &name[..] {
                ACCESS_ACL => Key::AccessAcl,
                DEFAULT_ACL => Key::DefaultAcl,
                _ if name.starts_with(XATTR_NAMESPACE) => Key::Xattr(name.clone()),
                _ => continue,
            };
            if replicated.covers(&key)
                && let Some(value) = sys::xattr(file, &name)?
            {
                let value = if key == Key::AccessAcl { acl::with_mode(&value, 0) } else { value };
                raw.insert(key, value);
            }
        }
        Ok((stat, raw))
    }

    fn set(&self, key: &Key, raw: Option<&[u8]>, stat: &Stat) -> io::Result<()> {
        let chown = |owner| match &self.file {
            Some(file) => sys::set_owner(file, b"", owner),
            None => sys::set_owner(self.dir, self.name, owner),
        };
        let write = |name: &[u8], value: Option<&[u8]>| match (&self.file, value) {
            (Some(file), Some(value)) => sys::set_xattr(file, name, value),
            (Some(file), None) => sys::remove_xattr(file, name),
            (None, _) => Ok(()),
        };
        match key {
            Key::User => chown(Owner { user: raw.and_then(id_in), group: None }),
            Key::Group => chown(Owner { user: None, group: raw.and_then(id_in) }),
            Key::AccessAcl => {
                write(ACCESS_ACL, raw.map(|raw| acl::with_mode(raw, stat.print.mode)).as_deref())
            }
            Key::DefaultAcl => write(DEFAULT_ACL, raw),
            Key::Xattr(name) => self.writable(stat, || write(name, raw)),
        }
    }

    /// Only root can change the xattrs of a file that is read-only.
    fn writable(&self, stat: &Stat, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let mode = stat.print.mode;
        let Some(file) = self.file.as_ref().filter(|_| mode & OWNER_WRITE == 0 && !sys::is_root_user())
        else {
            return change();
        };
        sys::set_mode(file, stat, mode | OWNER_WRITE)?;
        let changed = change();
        sys::set_mode(file, stat, mode).and(changed)
    }
}

const OWNER_WRITE: u16 = 0o200;

/// Gives `name`, which `shown` records, as much of `wanted` as it can take, and marks the outcome.
/// `resuming` says that a crash may have cut an earlier try short.
pub fn give(
    replicated: Replicated,
    (dir, name): (&Dir, &[u8]),
    shown: &mut Shown,
    wanted: &[Attribute],
    resuming: bool,
) -> Result<(), Cause> {
    let place = Place::open(dir, name, shown.value())?;
    let (mut stat, before) = place.read(replicated)?;
    let mark = |key: &Key| shown.marks.as_ref()?.get(key, replicated);
    let mut keys: BTreeSet<Key> = before.keys().chain(wanted.iter().map(|it| &it.key)).cloned().collect();
    keys.extend(shown.marks.iter().flat_map(|marks| &marks.all).map(|mark| mark.key.clone()));
    let is_as_marked = |key| mark(key).is_none_or(|mark| mark.seen == sum(before.get(key)));
    if stat.print.inode != shown.print.inode || !(resuming || keys.iter().all(is_as_marked)) {
        return Err(Cause::Changed);
    }
    if let Some(file) =
        place.file.as_ref().filter(|_| resuming && stat.print.mode == shown.print.mode + OWNER_WRITE)
    {
        sys::set_mode(file, &stat, shown.print.mode)?;
        stat = place.stat()?;
    }
    let locals: Vec<_> =
        wanted.iter().map(|it| (it, replicated.to_local(&it.key, it.setting.as_ref()))).collect();
    for (Attribute { key, .. }, local) in &locals {
        if let Some(local) = local.as_ref().filter(|local| local.raw.as_ref() != before.get(key))
            && let Err(error) = place.set(key, local.raw.as_deref(), &stat)
            // Anything else is the disk's answer, and the marks will show it.
            && error.raw_os_error() == Some(libc::EIO)
        {
            return Err(error.into());
        }
    }
    let (after, raw) = place.read(replicated)?;
    let marked = |key: Key| {
        let now = raw.get(&key);
        let (shown, met) = match locals.iter().find(|(it, _)| it.key == key) {
            Some((it, local)) => (
                sum(it.setting.as_ref()),
                local.as_ref().is_some_and(|it| it.whole && it.raw.as_ref() == now),
            ),
            None => mark(&key).map_or((0, true), |mark| (mark.shown, mark.met)),
        };
        Mark { seen: sum(now), shown, met, key }
    };
    shown.marks = Some(Box::new(Marks { under: replicated, all: keys.into_iter().map(marked).collect() }));
    // The new ctime is ours, so the next scan need not read the file.
    if stat.print == shown.print && stat.print.survived_rename(&after.print) {
        shown.print = after.print;
    }
    Ok(())
}
