mod against_git;
mod properties;

use super::*;

fn keys() -> Vec<String> {
    vec!["id".to_owned()]
}

/// The result, or the reason for none.
fn merged(driver: &Driver, [base, a, b]: [&str; 3]) -> String {
    let outcome = driver.merge(base.as_bytes(), [a.as_bytes(), b.as_bytes()]);
    outcome.map_or_else(|refusal| refusal.to_string(), |bytes| String::from_utf8(bytes).unwrap())
}

/// Each row is an ancestor, two sides and what comes of them.
#[track_caller]
fn check(driver: Driver, rows: &[[&str; 4]]) {
    let outcomes = rows.iter().map(|&[base, a, b, expected]| (merged(&driver, [base, a, b]), expected, a));
    let wrong: Vec<_> = outcomes.filter(|(outcome, expected, _)| outcome != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn lines_merge_unless_the_changes_touch() {
    let overlap = "the changes overlap at line 1 of their ancestor";
    check(
        Driver::Text,
        &[
            ["a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"],
            ["a\nb\nc\n", "A\nb\nc\n", "A\nb\nC\n", "A\nb\nC\n"],
            ["a\nb\nc\n", "b\nc\n", "a\nb\nc\nd\n", "b\nc\nd\n"],
            ["a\nb\nc\n", "A\nb\nc\n", "a\nB\nc\n", overlap],
            ["a\n", "x\na\n", "y\na\n", overlap],
            ["", "x\n", "y\n", overlap],
            ["a\nb\nc\n", "", "a\nb\nC\n", overlap],
            ["a\nb\nc\n", "A\nb\nc\n", "a\nb\n\0\n", "a version is binary"],
        ],
    );
}

#[test]
fn a_file_keeps_its_form_and_one_side_may_change_it() {
    check(
        Driver::Text,
        &[
            [
                "\u{feff}a\r\nb\r\nc",
                "\u{feff}A\r\nb\r\nc",
                "\u{feff}a\r\nb\r\nc\r\nд",
                "\u{feff}A\r\nb\r\nc\r\nд",
            ],
            ["a\nb\nc\n", "\u{feff}A\r\nb\r\nc", "a\nb\nC\n", "\u{feff}A\r\nb\r\nC"],
            ["a\rb\rc\r", "A\rb\rc\r", "a\rb\rC\r", "A\rb\rC\r"],
            ["a\r\nb\nc\n", "A\r\nb\nc\n", "a\r\nb\nC\n", "A\r\nb\nC\n"],
        ],
    );
    let merge = |[base, a, b]: [&[u8]; 3]| Driver::Text.merge(base, [a, b]);
    assert_eq!(merge([b"\xe9\nb\nc\n", b"\xe8\nb\nc\n", b"\xe9\nb\n\xe7\n"]).unwrap(), b"\xe8\nb\n\xe7\n");
    assert_eq!(merge([b"a\nb\nc\n", b"\xc3\xa9\nb\nc\n", b"a\nb\n\xe7\n"]), Err(Refusal::Encodings));
    let wide = |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(u16::to_le_bytes).collect() };
    let [base, a, b, both] =
        ["a\nb\nc", "文\nb\nc", "a\nb\n字", "文\nb\n字"].map(|it| wide(&format!("\u{feff}{it}")));
    assert_eq!(merge([&base, &a, &b]), Ok(both));
}

#[test]
fn json_merges_by_key() {
    check(
        Driver::Json(keys()),
        &[
            [r#"{"a":1,"b":2}"#, r#"{"a":5,"b":2}"#, r#"{"a":1,"b":2,"c":3}"#, r#"{"a":5,"b":2,"c":3}"#],
            [
                r#"{ "a": 1, "b": 2 }"#,
                r#"{ "b": 2 }"#,
                r#"{ "z": 0, "a": 1, "b": 2 }"#,
                r#"{ "z": 0, "b": 2 }"#,
            ],
            ["{}\n", "{\n  \"b\": 1\n}\n", "{\n  \"a\": 2\n}\n", "{\n  \"a\": 2,\n  \"b\": 1\n}\n"],
            [
                "// top\n{\n  \"a\": 1, // one\n  \"b\": 2 // two\n}\n",
                "// top\n{\n  \"a\": 1 // one\n}\n",
                "// top\n{\n  \"a\": 1, // uno\n  \"b\": 2, // two\n  // new\n  \"c\": 3\n}\n",
                "// top\n{\n  \"a\": 1, // uno\n  // new\n  \"c\": 3\n}\n",
            ],
            [
                r#"[{"id":1}]"#,
                r#"[{"id":1,"x":0},{"id":3}]"#,
                r#"[{"id":1},{"id":2}]"#,
                r#"[{"id":1,"x":0},{"id":2},{"id":3}]"#,
            ],
            [r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#, r#"{"a":1,"b":3}"#, r#"{"b":3,"a":1}"#],
            [r#"{"a":1,}"#, r#"{"a":2,}"#, r#"{"a":1, "b":1,}"#, r#"{"a":2, "b":1,}"#],
            [r#"{"a":{"b":1}}"#, r#"{"a":{"b":2}}"#, r#"{"a":{"b":3}}"#, "the changes overlap at `a.b`"],
            [r#"{"a":{"b":1}}"#, "{}", r#"{"a":{"b":3}}"#, "the changes overlap at `a`"],
            ["[1]", "[1,2]", "[0,1]", "the changes overlap at the top level"],
            [
                "{}",
                r#"{"a":1,}"#,
                "{ }",
                "a version is not valid JSON: line 1: Trailing commas are not allowed",
            ],
            [
                "{}",
                r#"{"a":1,"a":2}"#,
                "{ }",
                "a version is not valid JSON: line 1: the key `a` is there twice",
            ],
        ],
    );
}

#[test]
fn yaml_merges_by_key() {
    check(
        Driver::Yaml(keys()),
        &[
            ["a: 1 # é\nb: 2\n", "a: 5 # é\nb: 2\n", "a: 1 # e\nb: 3\n", "a: 5 # e\nb: 3\n"],
            ["# top\nm: 1\n", "# top\nb: 1\nm: 1\n", "# top\na: 1\nm: 1\n", "# top\na: 1\nb: 1\nm: 1\n"],
            ["---\na:\n", "---\na:\n  x: 1\n", "---\na:\n  y: 2\n", "---\na:\n  x: 1\n  y: 2\n"],
            ["l: []\n", "l:\n- id: b\n", "l:\n- id: a\n", "l:\n- id: a\n- id: b\n"],
            [
                "- n: 1\n  id: a\n  v: 1\n",
                "- id: a\n  v: 1\n- id: c\n",
                "- n: 1\n  id: a\n  v: 2\n# bee\n- id: b\n",
                "- id: a\n  v: 2\n# bee\n- id: b\n- id: c\n",
            ],
            ["a: |\n  x\nb: 1\n", "a: |\n  x\n  y\nb: 1\n", "a: |\n  x\nb: 2\n", "a: |\n  x\n  y\nb: 2\n"],
            ["a: {x: 1, y: 2}\n", "a: {x: 0, y: 2}\n", "a: {x: 1, y: 3}\n", "a: {x: 0, y: 3}\n"],
            ["a: &d\n  x: 1\n", "a: &d\n  x: 2\n", "a: &d\n  x: 1\nb: *d\n", "a: &d\n  x: 2\nb: *d\n"],
            [
                "a: 1\n---\nb: 1\nc: 1\n",
                "a: 1\n---\nb: 2\nc: 1\n",
                "a: 1\n---\nb: 1\nc: 2\n",
                "a: 1\n---\nb: 2\nc: 2\n",
            ],
            ["", "a: 1\n", "b: 1\n", "a: 1\nb: 1\n"],
            ["a: &d 1\n", "a: 1\n", "a: &d 1\nb: *d\n", "the changes overlap at the anchor `&d`"],
            ["m: 1\nn: 1\n", "k: 1\nm: 1\nn: 1\n", "m: 1\nn: 1\nk: 2\n", "the changes overlap at `k`"],
            ["m: 1\nn: 1\n", "k: 1\nm: 1\nn: 1\n", "m: 1\nn: 1\nk: 1\n", "k: 1\nm: 1\nn: 1\n"],
            [
                "a: |\n  x\n  y\n  z\n",
                "a: |\n  X\n  y\n  z\n",
                "a: |\n  x\n  y\n  Z\n",
                "the changes overlap at `a`",
            ],
            [
                "a: 1\nb: 1\n",
                "b: 1\n",
                "a: 1 # keep!\nb: 1\n",
                "the changes overlap at a comment, or in the layout",
            ],
            [
                "a: 1\n---\na: 2\n",
                "a: 2\n---\na: 1\n",
                "a: 1\nb: 1\n---\na: 2\n",
                "the changes overlap at `document 1`",
            ],
        ],
    );
}

#[test]
fn an_alias_keeps_its_meaning() {
    let moved = "the changes overlap at the anchor `&x`";
    check(
        Driver::Yaml(keys()),
        &[
            ["a: &x 1\nb: 2\nc: 0\n", "a: 1\nb: &x 2\nc: 0\n", "a: &x 1\nb: 2\nc: 0\nd: *x\n", moved],
            [
                "- &x {id: 1}\n",
                "- id: 0\n- &x {id: 1}\n",
                "- &x {id: 1}\n- {id: 2, v: *x}\n",
                "- id: 0\n- &x {id: 1}\n- {id: 2, v: *x}\n",
            ],
        ],
    );
}

#[test]
fn what_both_sides_took_from_its_name_must_have_one_fate() {
    let (record, clash) = ("- id: 0\n- {id: 1, v: 7}\n", "the changes overlap at `id=1`");
    check(
        Driver::Yaml(keys()),
        &[
            [record, "- id: 0\n- {id: 2, v: 7}\n", "- id: 0\n- {id: 3, v: 7, w: 1}\n", clash],
            [record, "- id: 0\n- {id: 2, v: 7}\n", "- id: 0\n", clash],
            [record, "- id: 0\n- {id: 2, v: 8}\n", "- id: 0\n", "- id: 0\n- {id: 2, v: 8}\n"],
            ["a: 1\n", "b: 1\n", "c: 1\n", "the changes overlap at `a`"],
            ["a: 1\nz: 1\n", "b: 1\nz: 1\n", "b: 1\nz: 2\n", "b: 1\nz: 2\n"],
        ],
    );
}

#[test]
fn one_side_may_write_the_same_data_in_another_way() {
    check(
        Driver::Yaml(keys()),
        &[
            ["a: x\nb: 1\n", "a: 'x'\nb: 2\n", "a: z\nb: 1\n", "a: z\nb: 2\n"],
            ["a: '#1'\n", "a: \"#1\"\n", "a: '#2'\n", "a: '#2'\n"],
            [
                "a: |\n  x\n",
                "a: | # why\n  x\n",
                "a: z\n",
                "the changes overlap at a comment, or in the layout",
            ],
            ["a: 'x''s'\n", "a: 'x''s' # 'why'\n", "a: \"z\\\"\"\n", "a: \"z\\\"\" # 'why'\n"],
            ["a: no\n", "a: 'no'\n", "a: z\n", "the changes overlap at `a`"],
            ["a: [p, q]\nb: 1\n", "a:\n- p\n- q\nb: 2\n", "a: [p]\nb: 1\n", "a: [p]\nb: 2\n"],
            ["a: [p]\n", "a:\n- p # why\n", "a: [q]\n", "the changes overlap at a comment, or in the layout"],
            [
                "a:\n- id: 1\n",
                "a:\n  - id: 1\n    v: 2\n",
                "a:\n- id: 1\n- id: 2\n  t: |\n    x\n",
                "a:\n  - id: 1\n    v: 2\n  - id: 2\n    t: |\n      x\n",
            ],
        ],
    );
    check(
        Driver::Json(keys()),
        &[
            [r#"{"a":"é","b":1}"#, r#"{"a":"\u00e9","b":2}"#, r#"{"a":"è","b":1}"#, r#"{"a":"è","b":2}"#],
            [
                r#"{"a": 1, "b": 1}"#,
                "{\n  \"a\": 1,\n  \"b\": 2\n}",
                r#"{"a": 1, "b": 1, "c": 1}"#,
                "{\n  \"a\": 1,\n  \"b\": 2,\n  \"c\": 1\n}",
            ],
        ],
    );
}

#[test]
fn a_comment_is_neither_doubled_nor_brought_back() {
    check(
        Driver::Yaml(keys()),
        &[
            ["# top\na: 1\nb: 1\n", "# top\nb: 1\n", "# top\nz: 0\na: 1\nb: 2\n", "# top\nz: 0\nb: 2\n"],
            [
                "l:\n  # add\n",
                "l:\n  # add\n  - id: 1\n",
                "l:\n  # add\n  - id: 2\n",
                "l:\n  # add\n  - id: 1\n  - id: 2\n",
            ],
            ["a: 1\n# end\n", "a: 1\n# end\nb: 1\n", "a: 1\n# end\n\nc: 1\n", "a: 1\n# end\nb: 1\n\nc: 1\n"],
            ["a: 1\n# old\nb: 1\n", "a: 1\nb: 1\n", "a: 1\n# old\nn: 1\nb: 1\n", "a: 1\nn: 1\nb: 1\n"],
        ],
    );
}

#[test]
fn a_document_may_come_or_go_beside_one_that_changes() {
    check(
        Driver::Yaml(keys()),
        &[
            ["a: 1\n", "a: 2\n", "a: 1\n---\nb: 1\n", "a: 2\n---\nb: 1\n"],
            ["a: 1\n---\nb: 1\nc: 1\n", "b: 1\nc: 1\n", "a: 1\n---\nb: 1\nc: 2\n", "b: 1\nc: 2\n"],
            ["a: 1\n---\nb: 1\n", "b: 1\n", "a: 2\n---\nb: 1\n", "the changes overlap at the top level"],
        ],
    );
}

#[test]
fn toml_merges_by_key() {
    check(
        Driver::Toml(keys()),
        &[
            ["a = 1\nb = 2 # two\n", "a = 5\nb = 2 # two\n", "a = 1\nb = 3 # two\n", "a = 5\nb = 3 # two\n"],
            [
                "[t]\na = 1\n",
                "[t]\na = 1\nb = 2\n",
                "[t]\na = 1\n\n[u]\nc = 3\n",
                "[t]\na = 1\nb = 2\n\n[u]\nc = 3\n",
            ],
            ["[t]\n", "[t]\nb.y = 2\n", "x = 0\n[t]\nb.x = 1\n", "x = 0\n[t]\nb.x = 1\nb.y = 2\n"],
            [
                "d = { v = 1, w = 1 }\n",
                "d = { v = 2, w = 1 }\n",
                "d = { v = 1, w = 2 }\n",
                "d = { v = 2, w = 2 }\n",
            ],
            [
                "[[r]]\nid = 1\n",
                "[[r]]\nid = 1\n\n[[r]]\nid = 2\n[r.s]\nx = 1\n",
                "[[r]]\nid = 1\nv = 1\n\n[[r]]\nid = 3\n",
                "[[r]]\nid = 1\nv = 1\n\n[[r]]\nid = 2\n[r.s]\nx = 1\n\n[[r]]\nid = 3\n",
            ],
            ["x = 1\n", "x = 1\n[t]\na = 1\n", "x = 1\n[t]\nb = 1\n", "x = 1\n[t]\na = 1\nb = 1\n"],
            ["x = 1\n", "t.a = 1\nx = 1\n", "x = 1\n[t]\nb = 1\n", "the changes do not fit together as TOML"],
            ["t = 2020-01-01\n", "t = 2021-01-01\n", "t = 2022-01-01\n", "the changes overlap at `t`"],
        ],
    );
}

#[test]
fn front_matter_merges_by_key_above_and_by_line_below() {
    check(
        Driver::FrontMatter(keys()),
        &[
            [
                "---\na: 1\n---\nx\n",
                "---\na: 2\n---\nx\n",
                "---\na: 1\nb: 1\n---\ny\n",
                "---\na: 2\nb: 1\n---\ny\n",
            ],
            ["x\n", "---\na: 1\n---\nx\n", "y\n", "---\na: 1\n---\ny\n"],
            [
                "---\n---\nx\n",
                "---\n---\ny\n",
                "---\n---\nz\n",
                "the changes overlap at line 3 of their ancestor",
            ],
            [
                "---\n---\nx\n",
                "x\n",
                "---\na: 1\n---\nx\n",
                "the changes do not fit together as a header and a body",
            ],
        ],
    );
}

#[test]
fn what_is_too_large_or_too_deep_is_refused() {
    let (large, long) = ("x".repeat(MAX_SIZE as usize + 1), "\n".repeat(200_001));
    assert_eq!(merged(&Driver::Text, ["", "a", &large]), "it is too large: the limit is 4 MiB");
    assert_eq!(merged(&Driver::Text, ["", "a", &long]), "it is too large: the limit is 200,000 lines");
    for (driver, start) in
        [(Driver::Json(keys()), ""), (Driver::Yaml(keys()), ""), (Driver::Toml(keys()), "a=")]
    {
        for depth in [70, 100_000] {
            let deep = format!("{start}{}{}", "[".repeat(depth), "]".repeat(depth));
            assert!(merged(&driver, [&deep; 3]).starts_with("a version is not valid"), "{driver:?}");
        }
    }
}

#[test]
fn a_draft_marks_only_the_lines_that_differ() {
    let draft =
        draft(b"1\r\n2\r\n3\r\n", [b"x\r\na\r\n2\r\n3\r\n", b"x\r\nb\r\n2\r\n4\r\n"], ["A", "B"]).unwrap();
    assert_eq!(draft, b"x\r\n<<<<<<< A\r\na\r\n=======\r\nb\r\n>>>>>>> B\r\n2\r\n4\r\n");
    assert!(has_markers([b"", b""], &draft) && !has_markers([b"", &draft], &draft));
}
