//! By default owners, ACLs and xattrs are not synced, and a sync does not disturb them or other hard links.

use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};

use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::rig::{Inspect, Pair, Way, each_way};
use crate::support::{Folder, World};

pub const ACCESS: &str = "system.posix_acl_access";
pub const DEFAULT: &str = "system.posix_acl_default";

/// The kernel's encoding of an ACL that lets `user` read.
pub fn acl(user: u32) -> Vec<u8> {
    let entries = [
        (0x01u16, 6u16, u32::MAX),
        (0x02, 4, user),
        (0x04, 4, u32::MAX),
        (0x10, 4, u32::MAX),
        (0x20, 4, u32::MAX),
    ];
    let entries = entries
        .map(|(tag, rights, id)| [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    [2u32.to_le_bytes().to_vec(), entries.concat()].concat()
}

pub fn xattr(folder: &Folder, path: &str, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    getxattr(folder.at(path), name, &mut value).ok().map(|len| value[..len].to_vec())
}

#[test]
#[ignore = "needs root, to change owners"]
fn new_files_take_after_their_directory_and_replaced_ones_after_the_old() {
    each_way(&[("www/page", "old"), ("plain/page", "old")], |pair @ Pair { a, b, .. }| {
        let set = |path, name, value: &[u8]| setxattr(b.at(path), name, value, XattrFlags::empty()).unwrap();
        chown(b.at("www"), Some(33), Some(34)).unwrap();
        b.chmod("www", 0o2755);
        set("www", DEFAULT, &acl(70));
        lchown(b.at("www/page"), Some(35), Some(36)).unwrap();
        set("www/page", ACCESS, &acl(71));
        set("www/page", "trusted.note", b"kept");
        // As if the folder's root had one when the replica was made.
        set(".puente/stage", DEFAULT, &acl(72));
        ["www/page", "www/new", "www/sub/new", "plain/new"].iter().for_each(|path| a.write(path, "new"));
        ["www/page", "www/new", "www/sub/new"].iter().for_each(|path| a.chmod(path, 0o644));
        symlink("new", a.at("www/link")).unwrap();
        pair.sync().ok();

        let owner = |path| (b.stat(path).uid(), b.stat(path).gid());
        assert_eq!(["www/new", "www/sub", "www/sub/new", "www/link"].map(owner), [(33, 34); 4]);
        assert_eq!(["www", "www/sub"].map(|path| b.stat(path).mode() & 0o2000), [0o2000; 2]);
        assert_eq!(
            ["www/new", "www/sub/new"].map(|path| xattr(b, path, ACCESS)),
            [Some(acl(70)), Some(acl(70))]
        );
        assert_eq!((xattr(b, "www/sub", DEFAULT), xattr(b, "plain/new", ACCESS)), (Some(acl(70)), None));
        assert_eq!((b.read("www/page"), owner("www/page")), ("new".into(), (35, 36)));
        assert_eq!(
            [ACCESS, "trusted.note"].map(|name| xattr(b, "www/page", name)),
            [Some(acl(71)), Some(b"kept".into())]
        );
    });
}

#[test]
fn both_names_of_a_hard_link_arrive_and_nothing_is_written_through_it() {
    let changes: [fn(&Folder); 3] =
        [|b| b.write("f", "edited"), |b| b.chmod("f", 0o600), |b| b.touch("f", std::time::UNIX_EPOCH)];
    for change in changes {
        let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "linked")]);
        std::fs::hard_link(a.at("f"), a.at("g")).unwrap();
        pair.sync().ok();
        let other = |folder: &Folder| (folder.read("g"), folder.mode("g"), folder.stat("g").mtime());
        let before = other(a);
        change(b);
        pair.sync().ok().complains("f: was a hard link");
        assert_eq!([other(a), other(b)], [before.clone(), before]);
        pair.assert_in_sync();
    }
}
