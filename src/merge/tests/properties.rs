//! Random pairs of edits: the order of the sides makes no difference, and no change of either is missing.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::keys;
use crate::merge::{Driver, Three};

/// Records by id, each with fields that have a number and perhaps a comment.
type Records = BTreeMap<u8, BTreeMap<u8, (u8, bool)>>;

#[derive(Clone, Debug)]
enum Change {
    Set(u8, u8, (u8, bool)),
    Unset(u8, u8),
    Remove(u8),
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let change = prop_oneof![
        4 => (0..5u8, 0..5u8, (0..9u8, any::<bool>())).prop_map(|(id, field, to)| Change::Set(id, field, to)),
        2 => (0..5u8, 0..5u8).prop_map(|(id, field)| Change::Unset(id, field)),
        1 => (0..5u8).prop_map(Change::Remove),
    ];
    vec(change, 1..4)
}

fn changed(mut records: Records, changes: Vec<Change>) -> Records {
    for change in changes {
        match change {
            Change::Set(id, field, to) => _ = records.entry(id).or_default().insert(field, to),
            Change::Unset(id, field) => _ = records.entry(id).and_modify(|it| _ = it.remove(&field)),
            Change::Remove(id) => _ = records.remove(&id),
        }
    }
    records
}

fn merge_maps<V: Clone + PartialEq>(
    maps: Three<&BTreeMap<u8, V>>,
    both: impl Fn(Option<&V>, &V, &V) -> Option<V>,
) -> Option<BTreeMap<u8, V>> {
    let mut merged = BTreeMap::new();
    for key in maps.all().flat_map(BTreeMap::keys) {
        let values = maps.map(|map| map.get(key));
        let by_parts = || both(values.base, values.ours?, values.theirs?).map(Some);
        merged
            .extend(values.settled().map(Option::<&V>::cloned).or_else(by_parts)?.map(|value| (*key, value)));
    }
    Some(merged)
}

/// Every change of either side, or `None` if two contradict each other.
fn expected(records: Three<&Records>) -> Option<Records> {
    merge_maps(records, |base, ours, theirs| {
        merge_maps(Three { base: base.unwrap_or(&BTreeMap::new()), ours, theirs }, |base, ours, theirs| {
            let number = Three { base: base.map(|it| it.0), ours: Some(ours.0), theirs: Some(theirs.0) };
            let comment = Three { base: base.is_some_and(|it| it.1), ours: ours.1, theirs: theirs.1 };
            number.settled()?.zip(comment.settled())
        })
    })
}

fn both_removed(Three { base, ours, theirs }: Three<&Records>) -> bool {
    base.iter().any(|(id, fields)| match (ours.get(id), theirs.get(id)) {
        (Some(ours), Some(theirs)) => {
            fields.keys().any(|it| !ours.contains_key(it) && !theirs.contains_key(it))
        }
        (ours, theirs) => ours.or(theirs).is_none(),
    })
}

fn written(driver: &Driver, records: &Records) -> String {
    let record = |(id, fields): (&u8, &BTreeMap<u8, (u8, bool)>)| {
        let fields = fields.iter().map(|(field, &(number, has_comment))| {
            let comment = |mark| if has_comment { format!(" {mark} é {id}.{field}") } else { String::new() };
            match driver {
                Driver::Json(_) => format!("    \"f{field}\": {number},{}\n", comment("//")),
                Driver::Toml(_) => format!("f{field} = {number}{}\n", comment("#")),
                _ => format!("    f{field}: {number}{}\n", comment("#")),
            }
        });
        let fields: String = fields.collect();
        match driver {
            Driver::Json(_) => format!("  {{\n{fields}    \"id\": {id}\n  }},\n"),
            Driver::Toml(_) => format!("\n[[list]]\nid = {id}\n{fields}"),
            _ => format!("  # record {id}\n  - id: {id}\n{fields}"),
        }
    };
    let list: String = records.iter().map(record).collect();
    match driver {
        Driver::Json(_) => format!("// top\n[\n{list}  {{ \"id\": 9 }}\n]\n"),
        Driver::Toml(_) => format!("# top\nname = 'x'\n{list}\n[[list]]\nid = 9\n"),
        Driver::FrontMatter(_) => format!("---\nlist:\n{list}  - id: 9\n---\nbody\n"),
        _ => format!("# top\nlist:\n{list}  - id: 9\n"),
    }
}

fn all_drivers() -> [Driver; 5] {
    [
        Driver::Json(keys()),
        Driver::Yaml(keys()),
        Driver::Toml(keys()),
        Driver::FrontMatter(keys()),
        Driver::Text,
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn keyed_merges_have_every_change_and_keep_the_layout(
        base in btree_map(0..5u8, btree_map(0..5u8, (0..9u8, any::<bool>()), 0..4), 0..4),
        ours in changes(),
        theirs in changes(),
    ) {
        let records = Three { ours: changed(base.clone(), ours), theirs: changed(base.clone(), theirs), base };
        for driver in &all_drivers()[..4] {
            let Three { base, ours, theirs } = records.as_ref().map(|it| written(driver, it).into_bytes());
            let merged = driver.merge(&base, [&ours, &theirs]);
            prop_assert_eq!(&merged, &driver.merge(&base, [&theirs, &ours]));
            let merged = merged.map(|bytes| String::from_utf8(bytes).unwrap());
            // That may be taken for a rename.
            if merged.is_err() && both_removed(records.as_ref()) {
                continue;
            }
            let expected = expected(records.as_ref()).map(|it| written(driver, &it));
            prop_assert_eq!(merged.as_ref().ok(), expected.as_ref(), "{:?}", merged);
        }
    }

    #[test]
    fn a_text_merge_has_the_lines_that_either_side_added_and_none_that_either_removed(
        edits in [vec((0..30usize, 0..3usize, 0..3usize), 0..4), vec((0..30usize, 0..3usize, 0..3usize), 0..4)],
    ) {
        let base: Vec<_> = (0..30).map(|line| format!("{line}\n")).collect();
        let [ours, theirs] = [0, 1].map(|side| {
            let mut lines = base.clone();
            for (edit, &(at, removed, added)) in edits[side].iter().enumerate() {
                let run = at.min(lines.len())..(at + removed).min(lines.len());
                lines.splice(run, (0..added).map(|line| format!("{side}.{edit}.{line}\n")));
            }
            lines
        });
        let merge = |a: &[String], b: &[String]| {
            Driver::Text.merge(base.concat().as_bytes(), [a.concat().as_bytes(), b.concat().as_bytes()])
        };
        prop_assert_eq!(merge(&ours, &theirs), merge(&theirs, &ours));
        if let Ok(merged) = merge(&ours, &theirs) {
            let merged: Vec<_> = str::from_utf8(&merged).unwrap().split_inclusive('\n').map(String::from).collect();
            let stays = |line: &&String| !base.contains(line) || (ours.contains(line) && theirs.contains(line));
            prop_assert_eq!(BTreeSet::from_iter(&merged), ours.iter().chain(&theirs).filter(stays).collect());
            for side in [&ours, &theirs] {
                prop_assert!(side.iter().filter(stays).eq(merged.iter().filter(|line| side.contains(line))));
            }
        }
    }

    #[test]
    fn any_text_merges_or_is_refused_alike_from_both_sides(
        start in "([ab]: |\n|\n  |- |[ab] = |\"[ab]\":|[1é]|[\\[\\]{},#|&*.]|---\n){0,12}",
        ends in vec("([ab]: |\n|\r\n|- |[ab] = |\"[ab]\":|[1é]|[\\[\\]{},#|&*.]){0,4}", 3),
    ) {
        let [base, ours, theirs] = [0, 1, 2].map(|n| format!("{start}{}", ends[n]).into_bytes());
        for driver in all_drivers() {
            prop_assert_eq!(driver.merge(&base, [&ours, &theirs]), driver.merge(&base, [&theirs, &ours]));
        }
    }
}
