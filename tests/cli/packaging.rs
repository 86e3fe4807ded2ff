//! Manual pages, completions and systemd units.

use std::fs;
use std::process::{Command, Stdio};

use crate::support::{Running, World};

#[test]
fn pages_and_completions_cover_the_commands() {
    let world = World::new();
    world.run(&["man"]).ok().prints(".TH puente 1");
    world.run(&["man", "pages"]).ok();
    assert!(fs::read_to_string(world.path("pages/puente-sync.1")).unwrap().contains("bwlimit"));
    assert!(world.path("pages/puente-peer-revoke.1").exists());
    for shell in ["bash", "zsh", "fish"] {
        world.run(&["completions", shell]).ok().prints("max-age");
    }
}

#[test]
fn systemd_accepts_the_units_whatever_the_paths_hold() {
    let world = World::new();
    let odd = r#"a b %h %z $HOME ${X} "it's" \n"#;
    world.run(&["init", odd, "--name", "a"]).ok();
    let program = world.folder(&format!("bin {odd}")).root.join("puente");
    // Another process copies it, since a file that a test thread has open for writing cannot be run.
    assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_puente")).arg(&program).status().unwrap().success());
    for (index, flags) in [&[][..], &["--timer", "10m"], &["--user", "--timer"]].into_iter().enumerate() {
        let dir = world.path(format!("units{index}"));
        let mut command =
            world.command(&[&["service", odd, "--output", dir.to_str().unwrap()], flags].concat());
        if index == 1 {
            let usual = command;
            command = Command::new(&program);
            command.stdout(Stdio::piped());
            command
                .args(usual.get_args())
                .current_dir(world.path("."))
                .env("PUENTE_HOME", world.path("home"));
        }
        Running::start(command).wait().ok();
        let units = Vec::from_iter(fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()));
        assert_eq!(units.len(), 1 + index.min(1));
        let verified = Command::new("systemd-analyze").arg("verify").args(units).output().unwrap();
        let complaints = String::from_utf8_lossy(&verified.stderr);
        assert!(verified.status.success() && !complaints.contains("puente"), "{complaints}");
    }
    let options = format!("serve --http 127.0.0.1:9 --http-token-file {} ", world.path("token").display());
    world.run(&["service", odd, "--http", "9", "--http-token-file", "token"]).ok().prints(&options);
    world.run(&["service", odd]).ok().prints(r#"/a b %%h %%z $$HOME $${X} \"it's\" \\n""#);
}
