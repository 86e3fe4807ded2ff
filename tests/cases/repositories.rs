//! Git repositories, used by the real `git` on both sides.

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::rig::{Call, Inspect, Pair, Verdict, Way, at_first, intercept};
use crate::support::{Folder, Running, World};

/// Runs git in `dir` with the words of `line`, and returns what it printed.
#[track_caller]
fn git_in(folder: &Folder, dir: &str, line: &str) -> String {
    let mut command = Command::new("git");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
    for setting in [
        "user.name=t",
        "user.email=t@t",
        "init.defaultBranch=main",
        "protocol.file.allow=always",
        "maintenance.auto=false",
        "core.fsync=none",
    ] {
        command.args(["-c", setting]);
    }
    command.args(line.split(' ')).current_dir(folder.at(dir)).stdout(Stdio::piped()).stderr(Stdio::piped());
    Running::start(command).wait().ok().stdout.trim().to_owned()
}

#[track_caller]
fn git(folder: &Folder, line: &str) -> String {
    git_in(folder, "w", line)
}

/// Commits a new file, and returns the commit's id.
fn commit_in(folder: &Folder, dir: &str, name: &str) -> String {
    folder.write(format!("{dir}/{name}"), name);
    git_in(folder, dir, &format!("add {name}"));
    git_in(folder, dir, &format!("commit -m {name}"));
    git_in(folder, dir, "rev-parse HEAD")
}

fn commit(folder: &Folder, name: &str) -> String {
    commit_in(folder, "w", name)
}

/// Two replicas that hold the repository `w`.
fn with_repository() -> Pair {
    let pair = Pair::new(&World::new(), Way::LOCAL, &[("w/Cargo.lock", "travels")]);
    git(&pair.a, "init --template=");
    git(&pair.a, "add .");
    commit(&pair.a, "first");
    pair.sync().ok();
    pair
}

/// Git finds nothing wrong, and refs lead to each of `commits`.
#[track_caller]
fn assert_sound(folder: &Folder, dir: &str, commits: &[&str]) {
    git_in(folder, dir, "fsck --full --strict");
    let reached = git_in(folder, dir, "rev-list --all");
    assert!(
        commits.iter().all(|commit| reached.contains(commit)),
        "{} lacks some of {commits:?}",
        folder.name
    );
    assert!(!folder.paths().iter().any(|path| path.contains(".conflict-")), "{:#?}", folder.paths());
}

#[test]
fn concurrent_commits_are_both_kept_in_reach_and_no_lock_travels() {
    let pair @ Pair { a, b, .. } = &with_repository();
    let (ours, theirs) = (commit(a, "ours"), commit(b, "theirs"));
    let transient = [
        "index.lock",
        "refs/heads/x.lock",
        "objects/pack/tmp_pack_1",
        "objects/tmp_objdir-incoming-1/ab/c",
        "gc.pid",
    ];
    transient.iter().for_each(|path| a.write(format!("w/.git/{path}"), ""));
    let pin = format!("refs/puente/b-main-{}", &theirs[..10]);
    pair.sync().exits(1).complains(&pin);
    assert!(b.has("w/Cargo.lock") && !transient.iter().any(|path| b.has(format!("w/.git/{path}"))));
    transient.iter().for_each(|path| a.remove(format!("w/.git/{path}")));
    for folder in [a, b] {
        assert_sound(folder, "w", &[&ours, &theirs]);
        assert_eq!(git(folder, "branch"), "* main");
    }

    git(a, "gc --prune=now");
    pair.sync().exits(1);
    [a, b].iter().for_each(|folder| assert_sound(folder, "w", &[&ours, &theirs]));
    git(a, "add --all");
    git(a, "commit -m both");
    git(a, &format!("merge --no-edit {pin}"));
    a.run(&["resolve", "w/.git", "--keep", "mine"]).ok();
    pair.sync().ok();
    pair.assert_in_sync();
    assert_eq!(git(b, &format!("branch --contains {ours} --contains {theirs}")), "* main");
    assert_eq!(git(b, "status --porcelain"), "");
}

#[test]
fn bare_repositories_worktrees_and_submodules_are_repositories_too() {
    let pair @ Pair { a, b, .. } = &with_repository();
    git_in(a, "", "clone --bare --no-hardlinks --template= w store");
    git(a, "submodule add ../store lib");
    git(a, "worktree add --detach ../next");
    pair.sync().ok();
    let locks = ["store/config.lock", "w/.git/worktrees/next/index.lock", "w/.git/modules/lib/HEAD.lock"];
    let commits = [a, b].map(|folder| {
        let commit = commit_in(folder, "w/lib", &folder.name);
        git_in(folder, "w/lib", "push ../../store main");
        commit
    });
    locks.iter().for_each(|lock| a.write(lock, ""));
    pair.sync().exits(1);
    assert!(!locks.iter().any(|lock| b.has(lock)));
    for (folder, dir) in [(a, "store"), (b, "store"), (a, "w/lib"), (b, "w/lib")] {
        assert_sound(folder, dir, &[&commits[0], &commits[1]]);
    }
}

#[test]
fn looking_at_the_status_conflicts_with_nothing() {
    for version in [2, 4] {
        let pair @ Pair { a, b, .. } = &with_repository();
        git(a, &format!("update-index --index-version {version}"));
        pair.sync().ok();
        let refresh = |folder: &Folder| {
            let before = folder.files();
            folder.touch("w/first", folder.stat("w/first").modified().unwrap() - Duration::from_secs(9));
            assert_eq!(git(folder, "status --porcelain"), "");
            assert!(folder.files() != before, "the index was not rewritten");
        };
        [a, b].into_iter().for_each(refresh);
        pair.sync().ok();
        pair.assert_in_sync();
        refresh(a);
        for name in ["second", "third"] {
            commit(b, name);
            b.run(&["status"]).ok();
        }
        pair.sync().ok();
        assert_eq!(git(a, "status --porcelain"), "");

        for folder in [a, b] {
            folder.write(format!("w/{}", folder.name), "staged");
            git(folder, &format!("add {}", folder.name));
        }
        pair.sync().exits(1);
    }
}

#[test]
fn what_git_has_locked_is_not_replaced() {
    let pair @ Pair { a, b, .. } = &with_repository();
    let (before, new) = (git(b, "rev-parse HEAD"), commit(a, "new"));
    b.write("w/.git/index.lock", "");
    pair.sync().exits(3).complains("remove w/.git/index.lock");
    assert_eq!((git(b, "rev-parse HEAD"), git(b, "ls-files")), (before.clone(), "Cargo.lock\nfirst".into()));
    b.remove("w/.git/index.lock");

    let lock = || {
        b.write("w/.git/refs/heads/main.lock", "");
        Verdict::Allow
    };
    at_first(|call| call.renames(&b.at("w/.git/refs/heads/main")), lock, || pair.sync()).exits(3);
    assert_eq!(git(b, "rev-parse HEAD"), before);
    b.remove("w/.git/refs/heads/main.lock");
    pair.sync().ok();
    assert_eq!(git(b, "rev-parse HEAD"), new);
}

#[test]
fn a_repository_is_sound_at_every_step_of_a_sync_that_repacks_it() {
    let pair @ Pair { a, b, .. } = &with_repository();
    git(a, "gc");
    let old = commit(a, "loose");
    pair.sync().ok();
    git(a, "branch packed");
    commit(a, "packed");
    git(a, "gc");
    git(a, "checkout -b topic");
    let new = commit(a, "new");
    let mut steps = 0;
    let check = |call: &Call| {
        if call.name == "rename"
            && [Some(&call.path), call.target.as_ref()].iter().flatten().any(|it| it.starts_with(b.at("w")))
        {
            steps += 1;
            assert_sound(b, "w", &[&old]);
        }
        Verdict::Allow
    };
    intercept(check, || pair.sync()).ok();
    assert!(steps > 10);
    assert_sound(b, "w", &[&new]);
    pair.assert_in_sync();
}

#[test]
fn a_commit_during_the_scan_arrives_with_its_objects() {
    let pair @ Pair { a, b, .. } = &with_repository();
    let mut late = String::new();
    let meddle = || {
        late = commit(a, "late");
        Verdict::Allow
    };
    at_first(|call| call.path.starts_with(a.at("w/.git/refs/heads")), meddle, || pair.sync()).ok();
    assert_sound(b, "w", &[&late]);
}

#[test]
fn packing_is_no_mass_deletion_and_hides_no_commit() {
    let pair @ Pair { a, b, .. } = &with_repository();
    (0..80).for_each(|index| a.write(format!("w/many/{index}"), index.to_string()));
    git(a, "add many");
    git(a, "commit -m many");
    git(a, "rm -r many");
    git(a, "commit -m none");
    pair.sync().ok();
    git(a, "gc");
    pair.sync().ok();
    pair.assert_in_sync();

    let (packed, loose) = (commit(a, "packed"), commit(b, "loose"));
    git(a, "pack-refs --all");
    pair.sync().exits(1);
    [a, b].iter().for_each(|folder| assert_sound(folder, "w", &[&packed, &loose]));
}

#[test]
fn pruning_spreads_unless_unseen_work_may_rest_on_what_was_pruned() {
    for builds_on_it in [false, true] {
        let pair @ Pair { a, b, .. } = &with_repository();
        git(a, "checkout -b topic");
        let dropped = commit(a, "dropped");
        git(a, "checkout main");
        git(a, "repack -ad");
        pair.sync().ok();
        for line in ["branch -D topic", "reflog expire --expire=now --all", "gc --prune=now"] {
            git(a, line);
        }
        if builds_on_it {
            git(b, "branch kept topic");
        }
        pair.sync().ok();
        pair.assert_in_sync();
        [a, b].iter().for_each(|folder| assert_sound(folder, "w", &[]));
        assert_eq!(git(a, "cat-file --batch-all-objects --batch-check").contains(&dropped), builds_on_it);
    }
}

#[test]
fn packing_on_one_side_or_both_conflicts_with_no_commit() {
    let pair @ Pair { a, b, .. } = &with_repository();
    git(a, "gc");
    let new = commit(b, "new");
    pair.sync().ok();
    pair.assert_in_sync();
    assert_eq!(git(a, "for-each-ref --format=%(objectname)"), new);

    git(a, "gc");
    git(b, "-c pack.compression=0 repack -adF");
    pair.sync().ok();
    [a, b].iter().for_each(|folder| assert_sound(folder, "w", &[&new]));
}

#[test]
fn a_repository_that_is_moved_or_deleted_stays_whole_for_a_commit_made_meanwhile() {
    for moves in [true, false] {
        let pair @ Pair { a, b, .. } = &with_repository();
        let unseen = commit(b, "unseen");
        if moves {
            a.rename("w", "v")
        } else {
            a.remove("w")
        }
        pair.sync_with(&["--allow-mass-delete"]).exits(1);
        [a, b].iter().for_each(|folder| assert_sound(folder, "w", &[&unseen]));
        assert_eq!(git(b, "rev-parse HEAD"), unseen);
    }
}

#[test]
fn a_deleted_repository_goes_although_its_index_was_rewritten() {
    let pair @ Pair { a, b, .. } = &with_repository();
    git(b, "update-index --index-version 4");
    a.remove("w");
    pair.sync_with(&["--allow-mass-delete"]).ok();
    assert!(!a.has("w") && !b.has("w"));
}
