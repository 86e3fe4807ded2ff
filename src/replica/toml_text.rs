//! Reading TOML that people have typed, and putting a mistake in it into their words.

use serde::de::DeserializeOwned;

use super::config::section_of;
use crate::dag::printable;

/// How much of a line is repeated.
const QUOTED: usize = 60;

/// What the parser says, in part, and what to do about it.
const FIXES: [(&str, &str); 11] = [
    ("duplicate key", "this is in the file twice; make one of the two"),
    (
        "carriage return",
        "lines end in a bare carriage return; save the file with Unix or Windows line endings",
    ),
    ("key with no value", "expected `key = value`, a [section], or a comment that starts with #"),
    (
        "invalid unquoted key",
        r#"put a key in quotes if it holds more than letters, digits, - and _, as in "*.md""#,
    ),
    (
        "missing escaped value",
        "a backslash must be doubled between \" and \"; or put the text between ' and '",
    ),
    ("unclosed array", "a list that starts here or above lacks its ]"),
    (
        "must be quoted",
        r#"expected text in quotes, such as "20MB", a plain number, true or false, or a [list]"#,
    ),
    ("invalid boolean", "expected true or false, in lower case"),
    ("expected a boolean", "expected true or false, without quotes"),
    ("expected a string", "expected text in quotes"),
    ("expected a sequence", r#"expected a list, such as ["one", "two"]"#),
];

/// A mistake is described with its line and its fix.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let text = &without_spare_headers(text);
    toml::from_str(text).map_err(|error| {
        let complaint = error.message().trim();
        let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
            return printable(complaint.as_bytes());
        };
        let index = before.matches('\n').count();
        mistake_at(index, text, &fix(complaint, text.lines().nth(index).unwrap_or_default()))
    })
}

/// `index` counts lines from zero.
pub(super) fn mistake_at(index: usize, text: &str, fix: &str) -> String {
    let line: String =
        text.lines().nth(index).unwrap_or_default().trim_ascii().chars().take(QUOTED).collect();
    // Text pasted from a web page brings these, and they look like any space.
    let line = printable(line.as_bytes()).replace('\u{a0}', "<no-break space>");
    format!("line {} (`{line}`): {fix}", index + 1)
}

fn fix(complaint: &str, line: &str) -> String {
    if let Some(rest) = complaint.strip_prefix("unknown field `") {
        let key = rest.split('`').next().unwrap_or_default();
        let is_header = line.trim_start().starts_with('[');
        return match section_of(key).filter(|_| !is_header) {
            Some(section) => format!("`{key}` belongs under the line {section}"),
            None => printable(
                complaint.replacen("field", if is_header { "section" } else { "key" }, 1).as_bytes(),
            ),
        };
    }
    match FIXES.into_iter().find(|(part, _)| complaint.contains(part)) {
        _ if line.contains(['“', '”', '‘', '’']) && complaint.contains("quoted") => {
            "use straight quotes, not curly ones".into()
        }
        Some(_) if line.contains('\u{a0}') => "use a plain space".into(),
        _ if line.trim_end().ends_with('=') => "give it a value, or remove the line".into(),
        Some((_, fix)) => fix.into(),
        None => printable(complaint.as_bytes()),
    }
}

/// Blanks each section header that has nothing under it and comes again. The default settings have every
/// header, so TOML would otherwise refuse a section that is added at their end.
fn without_spare_headers(text: &str) -> String {
    let mut lines = Vec::from_iter(text.split_inclusive('\n'));
    let is_header = |line: &str| line.starts_with('[');
    for at in 0..lines.len() {
        let header = meant(lines[at]);
        let others = lines.iter().enumerate().filter(|(other, _)| *other != at);
        if is_header(header)
            && lines[at + 1..]
                .iter()
                .map(|line| meant(line))
                .find(|line| !line.is_empty())
                .is_none_or(is_header)
            && !header.starts_with("[[")
            && others.map(|(_, line)| meant(line)).any(|line| line == header)
        {
            lines[at] = "\n";
        }
    }
    lines.concat()
}

/// A line without its comment and its margins.
fn meant(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_may_be_added_after_its_empty_header() {
        let table = |text| parse::<toml::Table>(text);
        assert_eq!(table("[a]\n# x = 1\n[b]\n[a] # mine\nx = 2\n[a]"), table("[a]\nx = 2\n[b]"));
        assert_eq!(
            table("[a]\nx = 1\n[a]\ny = 2").unwrap_err(),
            "line 3 (`[a]`): this is in the file twice; make one of the two"
        );
    }

    #[test]
    fn each_fix_answers_something_that_the_parser_says() {
        #[derive(Debug, serde::Deserialize)]
        #[expect(dead_code, reason = "only the errors are read")]
        struct Typed {
            flag: Option<bool>,
            text: Option<String>,
            list: Option<Vec<u8>>,
        }
        let texts = [
            "a=1\na=1",
            "a=1\rb=1",
            "a: 1",
            "*.md = 1",
            r#"a = "\*""#,
            "a = [1,\n[b]",
            "a = 20MB",
            "a = True",
            "flag = 1",
            "text = 1",
            "list = 1",
        ];
        for (text, (_, fix)) in texts.into_iter().zip(FIXES) {
            let mistake = parse::<Typed>(text).unwrap_err();
            assert!(mistake.ends_with(fix), "{mistake}");
        }
    }
}
