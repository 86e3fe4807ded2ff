//! Seeded pairs of edits to real files, merged by `text` and by `git merge-file`.
//!
//! `PUENTE_CORPUS` names a tree to take the files from, and `PUENTE_PAIRS` how many pairs to make.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use xxhash_rust::xxh3::xxh3_64;

use crate::merge::Driver;

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = xxh3_64(&self.0.to_le_bytes());
        (self.0 % bound as u64) as usize
    }
}

/// Source and prose, each in order of path.
fn corpus(dir: &Path, kinds: &mut [Vec<PathBuf>; 2]) {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    for path in paths.into_iter().filter(|path| !path.is_symlink()) {
        match path.extension().and_then(|it| it.to_str()) {
            _ if path.is_dir() => corpus(&path, kinds),
            _ if !(1_000..1_000_000).contains(&path.metadata().unwrap().len()) => {}
            Some("c" | "rs") => kinds[0].push(path),
            Some("md" | "rst" | "txt") => kinds[1].push(path),
            _ => {}
        }
    }
}

/// Half the edits fall near `focus`, where the other side's do. Copied and blank lines leave a diff a choice.
fn edit(lines: &mut Vec<Vec<u8>>, focus: usize, dice: &mut Dice) {
    let at = if dice.below(2) == 0 { focus + dice.below(24) } else { dice.below(lines.len() + 1) };
    let run = |start: usize, len: usize| start.min(lines.len())..(start + len).min(lines.len());
    let (here, elsewhere) = (run(at, 1 + dice.below(5)), run(dice.below(lines.len() + 1), 1 + dice.below(8)));
    let (point, new) = (here.start..here.start, format!("word {}\n", dice.below(1000)).into_bytes());
    let (replaced, with) = match dice.below(8) {
        0 => (here, Vec::new()),
        1 => (point, vec![new]),
        2 => (point, vec![b"\n".to_vec()]),
        3 => (point, lines[elsewhere].to_vec()),
        4 => (point, lines[here].to_vec()),
        5 => (here, lines[elsewhere].to_vec()),
        6 => (here.clone(), lines[here].iter().map(|line| [b"\t", &line[..]].concat()).collect()),
        _ => {
            let moved: Vec<_> = lines.drain(elsewhere).collect();
            (at.min(lines.len())..at.min(lines.len()), moved)
        }
    };
    lines.splice(replaced, with);
}

fn sides(base: &[u8], dice: &mut Dice) -> [Vec<u8>; 2] {
    let mut lines: Vec<_> = base.split_inclusive(|&byte| byte == b'\n').map(Vec::from).collect();
    let focus = dice.below(lines.len());
    // Some pairs have an edit in common.
    if dice.below(5) == 0 {
        edit(&mut lines, focus, dice);
    }
    [lines.clone(), lines].map(|mut lines| {
        (0..=dice.below(4)).for_each(|_| edit(&mut lines, focus, dice));
        lines.concat()
    })
}

fn git(dir: &Path, base: &[u8], [ours, theirs]: &[Vec<u8>; 2]) -> Option<Vec<u8>> {
    let files = [("ours", &ours[..]), ("base", base), ("theirs", theirs)];
    files.iter().for_each(|(name, bytes)| fs::write(dir.join(name), bytes).unwrap());
    let mut git = Command::new("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").current_dir(dir);
    let output = git.args(["merge-file", "-p"]).args(files.map(|(name, _)| name)).output().unwrap();
    output.status.success().then_some(output.stdout)
}

#[test]
fn text_merges_what_git_does_to_the_same_bytes() {
    let mut kinds = [Vec::new(), Vec::new()];
    match std::env::var_os("PUENTE_CORPUS") {
        Some(tree) => corpus(Path::new(&tree), &mut kinds),
        None => ["src", "docs"].iter().for_each(|dir| corpus(Path::new(dir), &mut kinds)),
    }
    let pairs = std::env::var("PUENTE_PAIRS").map_or(200, |pairs| pairs.parse().unwrap());
    let (dir, mut both, mut only_git, mut only_text) = (tempfile::tempdir().unwrap(), 0, 0, 0);
    for seed in 0..pairs {
        let (mut dice, files) = (Dice(seed), &kinds[seed as usize % 2]);
        let path = &files[dice.below(files.len())];
        let base = fs::read(path).unwrap();
        let sides = sides(&base, &mut dice);
        match (Driver::Text.merge(&base, [&sides[0], &sides[1]]), git(dir.path(), &base, &sides)) {
            (Ok(ours), Some(gits)) => {
                assert!(ours == gits, "seed {seed}, {path:?}: the merges differ");
                both += 1;
            }
            (Err(refusal), Some(_)) => {
                println!("seed {seed}, {path:?}: only git merges; {refusal}");
                only_git += 1;
            }
            (Ok(_), None) => {
                println!("seed {seed}, {path:?}: only text merges");
                only_text += 1;
            }
            (Err(_), None) => {}
        }
    }
    println!("of {pairs} pairs, both merge {both}, only git {only_git}, and only text {only_text}");
    assert!(both > pairs / 3 && both * 100 >= (both + only_git) * 98);
}
