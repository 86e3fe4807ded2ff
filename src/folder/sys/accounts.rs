//! The names of users and groups.

#![expect(unsafe_code, reason = "only the C library knows every source of accounts")]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A lookup may read a file or ask a server. A daemon must still hear of new accounts.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);
/// A group's entry lists all of its members.
const LARGEST_ENTRY: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    User,
    Group,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Query {
    Id(u32),
    Name(CString),
}

type Entry = Option<(u32, Vec<u8>)>;

impl Account {
    pub fn name_of(self, id: u32) -> Option<Vec<u8>> {
        self.find(Query::Id(id)).map(|(_, name)| name)
    }

    pub fn id_of(self, name: &[u8]) -> Option<u32> {
        self.find(Query::Name(CString::new(name).ok()?)).map(|(id, _)| id)
    }

    fn find(self, query: Query) -> Entry {
        type Entries = BTreeMap<(Account, Query), Entry>;
        static KNOWN: Mutex<Option<(Instant, Entries)>> = Mutex::new(None);
        let mut known = KNOWN.lock();
        known.take_if(|(since, _)| since.elapsed() > REMEMBERED_FOR);
        let (_, entries) = known.get_or_insert_with(|| (Instant::now(), BTreeMap::new()));
        entries.entry((self, query)).or_insert_with_key(|(_, query)| self.ask(query)).clone()
    }

    fn ask(self, query: &Query) -> Entry {
        let user = |entry: &libc::passwd| (entry.pw_uid, entry.pw_name);
        let group = |entry: &libc::group| (entry.gr_gid, entry.gr_name);
        // SAFETY: each call is given the kind of entry that it fills, and a name that outlives it.
        unsafe {
            match (self, query) {
                (Self::User, Query::Id(id)) => look_up(libc::getpwuid_r, *id, user),
                (Self::User, Query::Name(name)) => look_up(libc::getpwnam_r, name.as_ptr(), user),
                (Self::Group, Query::Id(id)) => look_up(libc::getgrgid_r, *id, group),
                (Self::Group, Query::Name(name)) => look_up(libc::getgrnam_r, name.as_ptr(), group),
            }
        }
    }
}

/// # Safety
///
/// `call` must behave as `getpwnam_r` does, and `key` must be valid for it.
unsafe fn look_up<K: Copy, E>(
    call: unsafe extern "C" fn(K, *mut E, *mut c_char, usize, *mut *mut E) -> c_int,
    key: K,
    fields: impl Fn(&E) -> (u32, *mut c_char),
) -> Entry {
    let (mut entry, mut strings) = (std::mem::MaybeUninit::uninit(), vec![0; 4096]);
    loop {
        let mut found = std::ptr::null_mut();
        // SAFETY: `found` ends up null or pointing to `entry`, whose strings are in `strings`.
        unsafe {
            if call(key, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found) != libc::ERANGE
                || strings.len() >= LARGEST_ENTRY
            {
                let (id, name) = fields(found.as_ref()?);
                return Some((id, CStr::from_ptr(name).to_bytes().to_vec()));
            }
        }
        strings.resize(strings.len() * 4, 0);
    }
}
