//! Owners, ACLs and xattrs, where the settings ask for them to be replicated.

use std::os::unix::fs::{MetadataExt, lchown};

use rustix::fs::{XattrFlags, removexattr, setxattr};

use crate::directories::IDLE;
use crate::owners::{ACCESS, DEFAULT, acl, xattr};
use crate::rig::{Disk, Inspect, Pair, Way, as_ordinary_user, meet, own_commits, with_own_mounts};
use crate::support::{Folder, World};

const ALL: &str = "owners = 'name'\nxattrs = true\nacls = true";

fn replicate(folder: &Folder, settings: &str) {
    folder.write(".puente/config.toml", format!("[attributes]\n{settings}"));
}

fn set(folder: &Folder, path: &str, name: &str, value: &[u8]) {
    setxattr(folder.at(path), name, value, XattrFlags::empty()).unwrap();
}

fn owner(folder: &Folder, path: &str) -> (u32, u32) {
    (folder.stat(path).uid(), folder.stat(path).gid())
}

fn replicating(settings: &str, files: &[(&str, &str)]) -> Pair {
    let pair = Pair::new(&World::new(), Way::LOCAL, files);
    [&pair.a, &pair.b].iter().for_each(|folder| replicate(folder, settings));
    pair
}

#[track_caller]
fn assert_at_rest(a: &Folder, b: &Folder) {
    let commits = [a, b].map(own_commits);
    assert_eq!(meet(a, b).ok().json()["peers"][0]["round_trips"], IDLE);
    assert_eq!([a, b].map(own_commits), commits);
}

#[test]
fn xattrs_and_acls_are_picked_up_merged_and_removed() {
    as_ordinary_user(|| {
        let pair @ Pair { a, b, .. } =
            &Pair::new(&World::new(), Way::LOCAL, &[("d/f", "1"), ("locked", "1")]);
        for (path, name, value) in [
            ("d/f", "user.tag", &b"red"[..]),
            ("locked", "user.tag", b""),
            ("d/f", ACCESS, &acl(70)),
            ("d", DEFAULT, &acl(71)),
        ] {
            set(a, path, name, value);
        }
        a.chmod("locked", 0o444);
        pair.sync().ok();
        assert_eq!(xattr(b, "d/f", "user.tag"), None);
        [a, b].iter().for_each(|folder| replicate(folder, ALL));
        pair.sync().ok();
        assert_eq!(
            [xattr(b, "d/f", "user.tag"), xattr(b, "locked", "user.tag")],
            [Some("red".into()), Some("".into())]
        );
        assert_eq!([xattr(b, "d/f", ACCESS), xattr(b, "d", DEFAULT)], [Some(acl(70)), Some(acl(71))]);
        assert_at_rest(a, b);

        removexattr(a.at("d/f"), "user.tag").unwrap();
        a.chmod("d/f", 0o600);
        a.write("d/plain", "");
        removexattr(a.at("d/plain"), ACCESS).unwrap();
        set(b, "d/f", "user.size", b"big");
        b.write("d/f", "2");
        pair.sync().ok();
        pair.assert_in_sync();
        for folder in [a, b] {
            assert_eq!(
                ["user.tag", "user.size"].map(|name| xattr(folder, "d/f", name)),
                [None, Some("big".into())]
            );
            assert_eq!(
                (folder.read("d/f"), folder.mode("d/f"), xattr(folder, "d/plain", ACCESS)),
                ("2".into(), 0o600, None)
            );
        }
        assert_at_rest(a, b);
    });
}

#[test]
fn a_replica_without_the_settings_relays_attributes_also_of_files_that_it_edits() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "1"), ("reused", "1")]);
    let c = &pair.third();
    [a, c].iter().for_each(|folder| replicate(folder, ALL));
    ["f", "reused"].iter().for_each(|path| set(a, path, "user.tag", b"red"));
    pair.sync().ok();
    b.write("f", "2");
    b.remove("reused");
    b.run(&["status"]).ok();
    b.write("reused", "another file");
    let d = &pair.world.replica("d");
    replicate(d, ALL);
    for other in [c, a, d] {
        meet(b, other).ok();
        assert_eq!(xattr(other, "f", "user.tag"), Some("red".into()));
    }
    assert_eq!([xattr(b, "f", "user.tag"), xattr(d, "reused", "user.tag")], [None, None]);
    meet(b, d).ok();
    assert_at_rest(b, d);
}

#[test]
fn a_rename_on_a_replica_without_the_settings_takes_attributes_along() {
    let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("f", "1"), ("d/g", "2")]);
    let c = &pair.world.replica("c");
    [a, c].iter().for_each(|folder| replicate(folder, ALL));
    ["f", "d", "d/g"].iter().for_each(|path| set(a, path, "user.tag", b"red"));
    pair.sync().ok();
    b.rename("f", "moved");
    b.rename("d", "e");
    for other in [a, c] {
        meet(b, other).ok();
        assert_eq!(
            ["moved", "e", "e/g"].map(|path| xattr(other, path, "user.tag")),
            ["red"; 3].map(|it| Some(it.into()))
        );
    }
}

#[test]
fn an_xattr_is_not_set_through_a_hard_link() {
    let pair @ Pair { a, b, world, .. } = &replicating("xattrs = true", &[("f", "1")]);
    std::fs::hard_link(b.at("f"), world.path("outside")).unwrap();
    set(a, "f", "user.tag", b"red");
    pair.sync().ok().complains("was a hard link");
    assert_eq!([xattr(b, "f", "user.tag"), xattr(b, "../outside", "user.tag")], [Some("red".into()), None]);
}

#[test]
#[ignore = "needs root, to change owners"]
fn owners_arrive_and_a_chown_never_conflicts() {
    for by in ["name", "number"] {
        let pair @ Pair { a, b, .. } = &Pair::new(&World::new(), Way::LOCAL, &[("d/f", "1"), ("gone", "1")]);
        let chown =
            |folder: &Folder, path: &str, id| lchown(folder.at(path), Some(id), Some(id + 1)).unwrap();
        chown(a, "d/f", 1);
        chown(a, "d", 4000);
        // What B has by default does not displace what the files have where they were made.
        for folder in [b, a] {
            replicate(folder, &format!("owners = '{by}'\nxattrs = true"));
            pair.sync().ok();
        }
        assert_eq!(["d", "d/f"].map(|path| owner(b, path)), [(4000, 4001), (1, 2)]);
        assert_at_rest(a, b);

        a.write("d/f", "2");
        a.remove("gone");
        ["d/f", "gone"].iter().for_each(|path| chown(b, path, 33));
        b.write("new/tool", "");
        b.link("new/link", "tool");
        ["new", "new/tool", "new/link"].iter().for_each(|path| chown(b, path, 5000));
        b.chmod("new/tool", 0o6755);
        set(b, "new/tool", "trusted.x", b"stays");
        pair.sync().ok();
        assert_eq!(
            (owner(a, "d/f"), owner(b, "d/f"), b.read("d/f"), b.has("gone")),
            ((33, 34), (33, 34), "2".into(), false)
        );
        assert_eq!(["new", "new/tool", "new/link"].map(|path| owner(a, path)), [(5000, 5001); 3]);
        assert_eq!((a.mode("new/tool"), xattr(a, "new/tool", "trusted.x")), (0o755, None));
        assert_at_rest(a, b);
    }
}

#[test]
#[ignore = "needs root, to mount a disk"]
fn a_disk_without_owners_or_xattrs_erases_none() {
    with_own_mounts(|| {
        let world = World::new();
        let _disk = Disk::new("exfat", 64, &world.path("b"));
        let [a, b] = &world.synced(&[]);
        [a, b].iter().for_each(|folder| replicate(folder, ALL));
        a.write("d/f", "1");
        set(a, "d/f", "user.tag", b"red");
        lchown(a.at("d/f"), Some(33), Some(33)).unwrap();
        let mtime = a.stat("d").modified().unwrap();
        meet(a, b).ok().complains("was not set");
        meet(a, b).ok();
        assert_eq!((own_commits(b), a.stat("d").modified().unwrap()), (0, mtime));
        b.write("d/f", "22");
        meet(a, b).ok();
        assert_eq!(
            (a.read("d/f"), owner(a, "d/f"), xattr(a, "d/f", "user.tag")),
            ("22".into(), (33, 33), Some("red".into()))
        );
        assert_at_rest(a, b);
    });
}
