//! From what the user typed to the words that start ssh. No I/O.

use std::ffi::OsStr;
use std::net::Ipv6Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::SshError;
use crate::dag::printable;
use crate::replica::peers::SshLocation;

/// The far program's subcommand.
pub const SUBCOMMAND: &str = "ssh-server";

/// Reads `[USER@]HOST:DIR` or `ssh://[USER@]HOST[:PORT]/DIR`. A DIR is taken as it is, with no escapes.
pub fn parse(word: &[u8]) -> Result<SshLocation, SshError> {
    let invalid = |reason| SshError::Spelling { word: printable(word), reason };
    let url = word.strip_prefix(b"ssh://");
    let rest = url.unwrap_or(word);
    let mut in_brackets = false;
    let end = rest.iter().position(|&byte| {
        in_brackets = byte == b'[' || (in_brackets && byte != b']');
        !in_brackets && (byte == b':' || byte == b'/')
    });
    let (login, rest) = rest.split_at(end.unwrap_or(rest.len()));
    let (port, dir) = match url {
        Some(_) => port_and_dir(rest).map_err(invalid)?,
        None => (None, rest.strip_prefix(b":").ok_or_else(|| invalid("expected [USER@]HOST:DIR"))?),
    };
    let login = String::from_utf8_lossy(login).replace(['[', ']'], "");
    check_login(&login).map_err(invalid)?;
    Ok(SshLocation { login, port, dir: PathBuf::from(OsStr::from_bytes(dir)), ..SshLocation::default() })
}

fn port_and_dir(rest: &[u8]) -> Result<(Option<u16>, &[u8]), &'static str> {
    let slash = rest.iter().position(|&byte| byte == b'/').ok_or("expected ssh://[USER@]HOST[:PORT]/DIR")?;
    let (port, dir) = rest.split_at(slash);
    let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse().ok().filter(|&port| port > 0);
    let port = port.strip_prefix(b":").map(|it| number(it).ok_or("its port is not a number up to 65535"));
    Ok((port.transpose()?, if dir.starts_with(b"/~") { &dir[1..] } else { dir }))
}

/// ssh puts both names into the shell command of a `ProxyCommand`, so neither may mean anything there.
fn check_login(login: &str) -> Result<(), &'static str> {
    let is_plain = |name: &str, more: &str| {
        name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || more.contains(c))
    };
    let (user, host) = login.rsplit_once('@').map_or((None, login), |(user, host)| (Some(user), host));
    let is_ipv6 = host.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
    if !(is_plain(host, "._-+") || (is_ipv6 && is_plain(&host.replace(':', "0"), "._-%"))) {
        return Err("a host name starts with a letter or a digit, and may also hold `.`, `_` and `-`");
    }
    match user {
        Some(user) if !is_plain(user, "._-+@") => {
            Err("a user name starts with a letter or a digit, and may also hold `.`, `_`, `-` and `@`")
        }
        _ => Ok(()),
    }
}

/// Splits a command by the rules of rsync's `-e`: at spaces, except within single or double quotes,
/// where a doubled quote stands for one. A backslash is an ordinary character.
pub fn split(command: &str) -> Result<Vec<String>, &'static str> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = command.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, ' ') => words.extend(word.take()),
            (None, '\'' | '"') => (quote, word) = (Some(c), word.or(Some(String::new()))),
            (Some(open), _) if c == open && chars.next_if_eq(&open).is_none() => quote = None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    match quote {
        Some(_) => Err("a quote is not closed"),
        None if words.is_empty() => Err("it names no program"),
        None => Ok(words),
    }
}

/// The program and the options that the user chose.
pub fn program(location: &SshLocation) -> Result<Vec<String>, SshError> {
    let invalid = |word: &str, reason| SshError::Spelling { word: printable(word.as_bytes()), reason };
    // The peer list can be edited.
    check_login(&location.login).map_err(|reason| invalid(&location.login, reason))?;
    let command = location.ssh_command.as_deref().unwrap_or("ssh");
    let mut words = split(command).map_err(|reason| invalid(command, reason))?;
    words.extend(location.port.into_iter().flat_map(|port| ["-p".into(), port.to_string()]));
    Ok(words)
}

/// What the far shell runs. Only the program's name is in it, quoted but for a leading `~/`.
pub fn remote(location: &SshLocation) -> Result<String, SshError> {
    let path = location.remote_path.as_deref().unwrap_or("puente");
    let (start, rest) = match path.strip_prefix("~/") {
        Some(rest) => ("~/", rest),
        None => (if path.starts_with('-') { "./" } else { "" }, path),
    };
    let quoted = shlex::try_quote(rest)
        .map_err(|_| SshError::Spelling { word: printable(path.as_bytes()), reason: "it holds a NUL" })?;
    Ok(format!("{start}{quoted} {SUBCOMMAND}"))
}

/// The options to add for OpenSSH, given the `settings` that `ssh -G` printed. By default it would wait
/// minutes for a host that is off, and hours for one that has vanished. The user's own limits stand.
pub fn defaults(settings: &str, unattended: bool) -> Vec<String> {
    let value = |key| settings.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    // The proxy may be Tor.
    let is_proxied = value("proxycommand").or(value("proxyjump")).is_some();
    let (connect, alive) = if is_proxied { (120, 30) } else { (8, 10) };
    let options = [
        // A terminal would garble the stream.
        (true, "-T".to_owned()),
        (value("remotecommand").is_some(), "-oRemoteCommand=none".to_owned()),
        (unattended, "-oBatchMode=yes".to_owned()),
        (value("connecttimeout") == Some("none"), format!("-oConnectTimeout={connect}")),
        (value("serveraliveinterval") == Some("0"), format!("-oServerAliveInterval={alive}")),
        (true, "--".to_owned()),
    ];
    options.into_iter().filter_map(|(applies, option)| applies.then_some(option)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_read_and_shown_alike() {
        for (word, login, port, dir) in [
            ("me@web:/srv/a:b", "me@web", None, "/srv/a:b"),
            ("web:", "web", None, ""),
            ("web:~/$(x) 'y'", "web", None, "~/$(x) 'y'"),
            ("me@corp@[fe80::1%eth0]:data", "me@corp@fe80::1%eth0", None, "data"),
            ("ssh://me@[::1]:2222/srv", "me@::1", Some(2222), "/srv"),
            ("ssh://web:22/~/data", "web", Some(22), "~/data"),
        ] {
            let location = parse(word.as_bytes()).unwrap();
            assert_eq!((&*location.login, location.port, location.dir.to_str()), (login, port, Some(dir)));
            assert_eq!(location.to_string(), word);
        }
    }

    #[test]
    fn no_name_can_be_an_option_or_mean_something_to_a_shell() {
        for word in [
            "-oX=y:d",
            "-l@web:d",
            "me@-web:d",
            "a;b:d",
            "`a`@b:d",
            "[::1%$(a)]:d",
            ":d",
            "ssh://a",
            "ssh://a:x/d",
        ] {
            assert!(parse(word.as_bytes()).is_err(), "{word}");
        }
        let far = |path: &str| remote(&SshLocation { remote_path: Some(path.into()), ..Default::default() });
        assert_eq!(far("~/my bin/puente").unwrap(), "~/'my bin/puente' ssh-server");
        assert_eq!(far("-x;y").unwrap(), "./'-x;y' ssh-server");
    }

    #[test]
    fn a_command_is_split_as_rsync_does() {
        assert_eq!(
            split(r#" ssh  -o "A b"'c' '' 'it''s' \n $x"#).unwrap(),
            ["ssh", "-o", "A bc", "", "it's", r"\n", "$x"]
        );
        assert!(split("ssh 'a").is_err() && split(" ").is_err());
    }

    #[test]
    fn the_users_own_limits_stand() {
        assert_eq!(defaults("connecttimeout 3\nserveraliveinterval 7\n", false), ["-T", "--"]);
        assert_eq!(
            defaults("connecttimeout none\nserveraliveinterval 0\nproxycommand nc\n", true),
            ["-T", "-oBatchMode=yes", "-oConnectTimeout=120", "-oServerAliveInterval=30", "--"]
        );
    }
}
