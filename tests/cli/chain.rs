//! Four replicas in a row, each meeting only its neighbours, and only by bundle.

use std::fs;

use super::carrying::{carried, holders, requests, skip_videos, video};
use crate::support::{Folder, World};

/// Returns the size of the bundle.
#[track_caller]
fn carry(from: &Folder, to: &Folder, more: &[&str]) -> u64 {
    let stick = from.root.with_file_name("stick");
    let file = stick.to_str().unwrap();
    from.run(&[&["bundle", "create", file, "--for", &to.name], more].concat()).ok();
    let applied = to.run(&["bundle", "apply", file]);
    assert!(matches!(applied.code, Some(0 | 1)), "{applied:#?}");
    let size = fs::metadata(&stick).unwrap().len();
    fs::remove_file(stick).map(|()| size).unwrap()
}

#[track_caller]
fn walk(row: &[&Folder]) {
    row.windows(2).for_each(|pair| _ = carry(pair[0], pair[1], &[]));
}

fn chain<const N: usize>(names: [&str; N]) -> [Folder; N] {
    let world = World::new();
    let all = names.map(|name| world.replica(name));
    for pair in all.windows(2) {
        pair[0].trust(&pair[1], &[]);
        pair[1].trust(&pair[0], &[]);
        skip_videos(&pair[1]);
    }
    all[0].write("v.mp4", video(2));
    all
}

#[test]
fn a_chain_of_four_lives_on_bundles_alone() {
    let [a, b, c, d] = &chain(["a", "b", "c", "d"]);
    let (down, up) = (|| walk(&[a, b, c, d]), || walk(&[d, c, b, a]));
    let status = |it: &Folder, key: &str| it.run(&["status", "--json"]).json()[key].take();
    ["from-a", "from-d", "gone-a", "gone-d", "both"].iter().for_each(|name| a.write(name, "base"));
    down();
    up();

    for (end, name) in [(a, "a"), (d, "d")] {
        end.write(format!("from-{name}"), name);
        end.write("both", name);
        end.remove(format!("gone-{name}"));
    }
    assert_eq!(holders(d, "v.mp4"), ["a"]);
    d.run(&["request", "v.mp4"]).ok();
    up();
    assert_eq!([a, b, c, d].map(requests), [1; 4]);
    a.run(&["conflicts"]).exits(1).prints("both");
    a.run(&["resolve", "both", "--keep", "d"]).ok();
    down();
    assert_eq!(a.files(), d.files());
    [b, c].iter().for_each(|it| assert_eq!(it.listing(), ["both=d", "from-a=a", "from-d=d"]));

    let gc = |it: &Folder| it.run(&["gc"]).exits(0).code.map(|_| carried(it));
    assert_eq!([b, c].map(gc), [Some(1); 2], "the destination has not confirmed yet");
    up();
    assert_eq!([b, c].map(gc), [Some(0); 2]);

    a.run(&["drop", "v.mp4"]).exits(5).complains("d has not confirmed");
    assert!(carry(a, b, &[]) < 10_000);
    walk(&[b, c, d]);
    up();
    a.run(&["drop", "v.mp4"]).ok().prints("confirmed by d");
    assert_eq!(holders(a, "v.mp4"), ["d"]);
    for it in [a, b, c, d] {
        assert_eq!(
            (requests(it), status(it, "tombstones"), status(it, "root")),
            (0, 0.into(), status(a, "root"))
        );
    }
}

#[test]
fn a_carrier_passes_a_large_file_on_over_several_trips() {
    let [a, b, c] = &chain(["a", "b", "c"]);
    walk(&[a, b, c, b, a]);
    a.run(&["request", "v.mp4", "--to", "c"]).ok();
    for (from, to) in [(a, b), (b, c)] {
        carry(from, to, &["--max-size", "1MB"]);
        assert!(!holders(to, "v.mp4").iter().any(|it| it.starts_with(&to.name)));
        carry(to, from, &[]);
        assert!(carry(from, to, &["--max-size", "1MB"]) < 800_000);
    }
    assert_eq!((c.files(), b.listing().len()), (a.files(), 0));
}
