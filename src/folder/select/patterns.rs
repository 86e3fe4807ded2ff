//! A list of patterns with gitignore's meaning. Pure.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::dag::cbor::{Reader, Writer};
use crate::dag::{Cbor, Invalid, RelPath, printable};

/// The most bytes in one list, and in one line of it. A list can come from a peer.
pub const MAX_LIST: usize = 256 << 10;
const MAX_LINE: usize = 4096;

#[derive(Clone, Default)]
pub struct Patterns(Option<Arc<Compiled>>);

struct Compiled {
    lines: Vec<String>,
    matcher: Gitignore,
    /// Of the lines that name something in a `.git`.
    naming_git: Gitignore,
}

/// What is wrong with a list, and how to put it right.
#[derive(Debug, PartialEq, Eq)]
pub struct Mistake {
    /// Its number, from 1, and its text, unless the list as a whole is at fault.
    pub line: Option<(usize, String)>,
    pub fix: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.line {
            Some((number, text)) => write!(f, "line {number} (`{text}`): {}", self.fix),
            None => f.write_str(&self.fix),
        }
    }
}

impl Mistake {
    fn whole(fix: &str) -> Self {
        Self { line: None, fix: fix.to_owned() }
    }

    fn at(index: usize, line: &[u8], fix: impl Into<String>) -> Self {
        // A backslash is part of the syntax here, and should look as it was typed.
        let shown = printable(line).replace(r"\\", r"\");
        Self { line: Some((index + 1, shown.chars().take(60).collect())), fix: fix.into() }
    }
}

impl Patterns {
    pub fn new(lines: Vec<String>) -> Result<Self, Mistake> {
        let too_large = || Mistake::whole("it has too many patterns; keep it well under 256 KiB");
        if lines.iter().map(String::len).sum::<usize>() > MAX_LIST {
            return Err(too_large());
        }
        if lines.is_empty() {
            return Ok(Self::default());
        }
        let compile = |takes: fn(&str) -> bool| {
            let mut builder = GitignoreBuilder::new(".");
            builder.allow_unclosed_class(false);
            for (index, line) in lines.iter().enumerate().filter(|(_, it)| !it.starts_with('#') && takes(it))
            {
                let mistake = |fix: String| Mistake::at(index, line.as_bytes(), fix);
                let glob = to_glob(line).map_err(|fix| mistake(fix.to_owned()))?;
                builder.add_line(None, &glob).map_err(|error| mistake(fix_for(error)))?;
            }
            builder.build().map_err(|_| too_large())
        };
        let (matcher, naming_git) = (compile(|_| true)?, compile(|line| line.contains(".git/"))?);
        Ok(Self(Some(Arc::new(Compiled { lines, matcher, naming_git }))))
    }

    /// Reads a file as git does: a BOM is skipped, and a line ends with LF or CRLF.
    pub fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let index = bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            let line = bytes.split(|&byte| byte == b'\n').nth(index).unwrap_or_default();
            Mistake::at(index, line, "it is not UTF-8; save the file as UTF-8, with ? for a byte that is not")
        })?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        if !text.contains('\n') && text.trim_end_matches('\r').contains('\r') {
            return Err(Mistake::at(0, text.as_bytes(), "lines end with CR alone; end them with LF or CRLF"));
        }
        let lines = text.split('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
        Self::new(lines.map(str::to_owned).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn lines(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |compiled| &compiled.lines)
    }

    /// What the last pattern that fits `path` itself says: true, or false if it starts with `!`.
    /// `path` has slashes, and starts from the directory that the list is for.
    pub fn verdict(&self, path: &[u8], is_directory: bool) -> Option<bool> {
        let Compiled { matcher, naming_git, .. } = &**self.0.as_ref()?;
        let verdict = judge(matcher, path, is_directory)?;
        // A rule that was meant for the working tree, such as `*.idx`, must not break a repository that syncs.
        let syncs = |repository: &[u8]| judge(matcher, &[repository, b"HEAD"].concat(), false) != Some(true);
        if verdict && repository_needing(path).is_some_and(syncs) {
            return judge(naming_git, path, is_directory);
        }
        Some(verdict)
    }

    /// The verdict on the file at `path`, or else on the nearest directory above it that has one.
    pub fn covers(&self, path: &RelPath) -> bool {
        self.0.as_ref().is_some_and(|compiled| {
            compiled
                .matcher
                .matched_path_or_any_parents(OsStr::from_bytes(&path.to_bytes()), false)
                .is_ignore()
        })
    }
}

fn judge(matcher: &Gitignore, path: &[u8], is_directory: bool) -> Option<bool> {
    match matcher.matched(OsStr::from_bytes(path), is_directory) {
        Match::None => None,
        Match::Ignore(_) => Some(true),
        Match::Whitelist(_) => Some(false),
    }
}

/// The directory called `.git` or `NAME.git`, with its slash, if `path` is among its objects or refs.
pub(super) fn repository_needing(path: &[u8]) -> Option<&[u8]> {
    let (repository, inside) = path.split_at(memchr::memmem::find(path, b".git/")? + b".git/".len());
    let mut names = inside.split(|&byte| byte == b'/');
    names.any(|name| matches!(name, b"objects" | b"refs" | b"packed-refs")).then_some(repository)
}

/// Respells a line where the `ignore` crate would read it otherwise than git: it takes braces for
/// alternatives, a backslash in brackets for itself, and three stars for one.
fn to_glob(line: &str) -> Result<String, &'static str> {
    if line.len() > MAX_LINE {
        return Err("it is longer than 4,096 bytes; shorten it");
    }
    if line.contains('\0') {
        return Err("it holds a NUL, as UTF-16 does; save the file as UTF-8");
    }
    let (mut glob, mut chars) = (String::new(), line.chars());
    while let Some(next) = chars.next() {
        match next {
            '\\' => {
                let escaped =
                    chars.next().ok_or(r"it ends with a backslash; remove it, or write \\ for one")?;
                glob.extend(['\\', escaped]);
            }
            '{' | '}' => glob.extend(['\\', next]),
            '*' if glob.ends_with("**") && !glob.ends_with(r"\**") => {}
            '[' => {
                glob.push_str(&class(&mut chars).ok_or(r"a [ has no ]; close it, or write \[ for a bracket")?)
            }
            _ => glob.push(next),
        }
    }
    Ok(glob)
}

/// Reads what follows a `[`, up to its `]`. The crate has no escapes there, so the characters that
/// are special to it go where they stand for themselves.
fn class(chars: &mut std::str::Chars<'_>) -> Option<String> {
    let negated = chars.as_str().starts_with(['!', '^']) && chars.next().is_some();
    let (mut members, mut special) = (String::new(), String::new());
    loop {
        let (rest, first) = (chars.as_str(), members.is_empty() && special.is_empty());
        let named = rest.strip_prefix("[:").and_then(|name| Some(&rest[..name.find(":]")? + 4]));
        if let Some(named) = named {
            members.push_str(named);
            *chars = rest[named.len()..].chars();
            continue;
        }
        match chars.next()? {
            ']' if !first => break,
            '\\' => match chars.next()? {
                escaped @ (']' | '-' | '!' | '^') => special.push(escaped),
                escaped => members.push(escaped),
            },
            '-' if first || chars.as_str().starts_with(']') => special.push('-'),
            member => members.push(member),
        }
    }
    let those = |wanted: &str| String::from_iter(wanted.chars().filter(|&it| special.contains(it)));
    // No name holds a NUL. It keeps a `!` or a `^` from coming first.
    let guard = if members.is_empty() { "\0" } else { "" };
    Some(["[", if negated { "!" } else { "" }, &those("]"), guard, &members, &those("!^-"), "]"].concat())
}

fn fix_for(error: ignore::Error) -> String {
    let reason = if let ignore::Error::Glob { err, .. } = error { err } else { error.to_string() };
    format!(r"{}; correct what is in the brackets, or write \[ for a bracket", printable(reason.as_bytes()))
}

impl PartialEq for Patterns {
    fn eq(&self, other: &Self) -> bool {
        self.lines() == other.lines()
    }
}

impl Eq for Patterns {}

impl fmt::Debug for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines().fmt(f)
    }
}

impl Cbor for Patterns {
    fn write(&self, out: &mut Writer) {
        out.put(&self.lines().to_vec());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        Self::new(input.get()?).map_err(|mistake| Invalid::new(mistake.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_and_refs_are_hidden_only_by_name_or_with_their_repository() {
        let hides = |(list, path): (&str, &str)| {
            Patterns::parse(list.as_bytes()).unwrap().verdict(path.as_bytes(), false) == Some(true)
        };
        let (pack, branch) = ("w/.git/objects/pack/p.idx", "store.git/refs/heads/build");
        assert_eq!([("*.idx", pack), ("build", branch)].map(hides), [false; 2]);
        let hidden = [
            ("*\n!*/", pack),
            ("*.git/refs/heads/*\nbuild", branch),
            ("config", ".git/config"),
            ("*.idx", "objects/p.idx"),
        ];
        assert_eq!(hidden.map(hides), [true; 4]);
    }

    #[test]
    fn a_mistake_names_its_line_and_the_fix() {
        let mistake = |bytes: &[u8]| Patterns::parse(bytes).unwrap_err().to_string();
        assert_eq!(
            mistake(b"# [\n\n*.[ch"),
            r"line 3 (`*.[ch`): a [ has no ]; close it, or write \[ for a bracket"
        );
        assert!(mistake(b"a\r\nbuild\\\r\n").starts_with(r"line 2 (`build\`): it ends with a backslash"));
        assert!(mistake(b"[z-a]").starts_with("line 1 (`[z-a]`): invalid range"));
        assert!(mistake(b"a\ncaf\xe9\n").starts_with(r"line 2 (`caf\xe9`): it is not UTF-8"));
        assert!(mistake(b"a\0\n\0").contains("UTF-16"));
        assert!(mistake(b"a\rb\r").contains("CR alone"));
    }
}
