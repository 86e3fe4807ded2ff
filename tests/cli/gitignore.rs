//! `.puenteignore` means what `.gitignore` does: git is asked about every name under every list.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::World;

#[rustfmt::skip]
const NAMES: &[&[u8]] = &[
    b"a", b"b", b"A", b"a.o", b"keep.o", b".o", b"a.o.txt", b"end.", b"a ", b" a", b"a\t", b"a b", b"a\nb", b"#a", b"!a",
    b"*", b"-", b"]", b"!", b"\\", b"[a]", b"{a,b}", b"7", b"caf\xc3\xa9", b"caf\xe9", b"\xff.o", b"\xfe/a",
    b"d/a", b"d/a.o", b"d/keep.o", b"d/build", b"d/e/a", b"d/e/f/a.o", b"d/d/a", b"build/a", b"build/keep.o", b"x.o/a",
];

/// A list for the top, and one for `d`.
#[rustfmt::skip]
const LISTS: &[(&str, &str)] = &[
    ("a", ""), ("/a", ""), ("*.o\n!keep.o", ""), ("!keep.o\n*.o", ""), ("*.o/", ""), ("build/", ""), ("d/a", ""),
    ("build/\n!build/keep.o", ""), ("build/*\n!build/keep.o", ""), ("d/", "!a"), ("*.o", "!a.o"), ("!a", "a"),
    ("", "/a\ne/"), ("", "d/a"), ("*\n!*/\n!*.o", ""), ("/*\n!/d\n/d/*\n!/d/e", ""), (".*", ""), ("*.", ""),
    ("**/a", ""), ("d/**", ""), ("d/**/a", ""), ("d/**/", ""), ("**/e/**\n!a", ""), ("d/***/a", ""), ("**.o", ""),
    ("d/*/a", ""), ("*/a", ""), ("d**a", ""), ("?", ""), ("caf?", ""), ("caf??", ""), ("café", ""), ("a?b", ""),
    ("[ab]", ""), ("[!a]", ""), ("[^a-z]", ""), ("[[:digit:][:upper:]]", ""), ("[]-]", ""), (r"[a\]]", ""),
    (r"[\\]", ""), (r"[a\-z]", ""), (r"[\!]", ""), ("d[/]a", ""), (r"\[a]", ""), (r"\*", ""), ("{a,b}", ""),
    ("#a\n\\!a", ""), ("\\#a", ""), ("a   ", ""), ("a\\ ", ""), (" a", ""), ("a\t", ""), ("build/  ", ""),
    ("\u{feff}a\r\n\r\n*.o \r\n!keep.o\r\n", ""), ("\u{feff}#a\nb\r", ""), ("!\n/\n./a\n", ""),
];

#[test]
fn exactly_the_files_that_git_ignores_stay_behind() {
    let world = World::new();
    let [a, b] = world.synced(&[]);
    for (index, (top, nested)) in LISTS.iter().enumerate() {
        let dir = PathBuf::from(index.to_string());
        NAMES.iter().for_each(|name| a.write(dir.join(OsStr::from_bytes(name)), ""));
        for file in [".puenteignore", ".gitignore"] {
            a.write(dir.join(file), top);
            a.write(dir.join("d").join(file), nested);
        }
    }
    a.sync(0);

    let all: BTreeSet<PathBuf> = a.files().into_keys().collect();
    let asked = Vec::from_iter(all.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()));
    fs::write(world.path("asked"), asked).unwrap();
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.args(args).current_dir(&a.root).env("GIT_DIR", world.path("git")).env("GIT_WORK_TREE", &a.root);
        git.env("GIT_CONFIG_NOSYSTEM", "1").env("HOME", world.path("home")).env_remove("XDG_CONFIG_HOME");
        let output = git.stdin(File::open(world.path("asked")).unwrap()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    git(&["init", "--template="]);
    let answer = git(&["check-ignore", "--stdin", "-z"]);
    let ignored: BTreeSet<&Path> =
        answer.split(|&it| it == 0).map(|it| OsStr::from_bytes(it).as_ref()).collect();
    let wrong = Vec::from_iter(all.iter().filter(|path| b.has(path) == ignored.contains(path.as_path())));
    assert!(wrong.is_empty() && ignored.len() > LISTS.len(), "{wrong:#?}");
}
