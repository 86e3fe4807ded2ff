//! The text of systemd units. The quoting is that of systemd.syntax(7) and systemd.service(5). No I/O.

use std::fmt::Write;
use std::time::Duration;

/// A sync that takes longer than this and than its period is cut short, and goes on in the next.
const LEAST_TIMEOUT: Duration = Duration::from_secs(3600);
/// Within systemd's limit of 255 bytes for a unit's name.
const LONGEST_STEM: usize = 200;

pub struct Unit {
    pub name: String,
    pub text: String,
}

/// What a service runs, and as whom.
pub struct Setting<'a> {
    pub program: &'a [u8],
    pub folders: &'a [&'a [u8]],
    pub home: &'a str,
    /// `None` in a user's own service manager.
    pub owner: Option<u32>,
}

impl Setting<'_> {
    pub fn server(&self, options: &[Vec<u8>]) -> Unit {
        let mut words: Vec<&[u8]> = vec![b"serve"];
        words.extend(options.iter().map(Vec::as_slice));
        words.extend(self.folders);
        let target = if self.owner.is_some() { "multi-user" } else { "default" };
        let rest = format!("Restart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy={target}.target\n");
        Unit {
            name: "puente.service".into(),
            text: self.service("Puente file sync server", "exec", &words) + &rest,
        }
    }

    /// For the first of the folders.
    pub fn timer(&self, period: Duration) -> [Unit; 2] {
        let (folder, timeout) = (self.folders[0], format!("{}s", period.max(LEAST_TIMEOUT).as_secs()));
        let (stem, seconds) = (stem(folder), period.as_secs().max(1));
        let words = [b"-C", folder, b"sync", b"--timeout", timeout.as_bytes()];
        let service = self.service(&format!("Puente sync of {stem}"), "oneshot", &words)
            + "# Conflicts remain, but all was synced.\nSuccessExitStatus=1\n";
        let timer = format!(
            "[Unit]\nDescription=Regular Puente sync of {stem}\n\n\
             [Timer]\nOnActiveSec=1s\nOnUnitInactiveSec={seconds}s\nRandomizedDelaySec={}s\nAccuracySec=1s\n\n\
             [Install]\nWantedBy=timers.target\n",
            (seconds / 10).min(600),
        );
        [("service", service), ("timer", timer)]
            .map(|(kind, text)| Unit { name: format!("puente-{stem}.{kind}"), text })
    }

    fn service(&self, description: &str, kind: &str, arguments: &[&[u8]]) -> String {
        let mut lines = vec!["[Unit]".to_owned(), format!("Description={description}")];
        if self.owner.is_some() {
            lines.extend(["Wants=network-online.target".into(), "After=network-online.target".into()]);
            // This setting has no escape for other bytes.
            let plain = self
                .folders
                .iter()
                .filter(|path| str::from_utf8(path).is_ok_and(|it| !it.contains(char::is_control)));
            lines.extend(plain.map(|path| format!("RequiresMountsFor={}", quoted(path))));
        }
        lines.extend([String::new(), "[Service]".into(), format!("Type={kind}")]);
        lines.extend(self.owner.map(|owner| format!("User={owner}")));
        lines.push(format!("Environment={}", quoted(format!("PUENTE_HOME={}", self.home).as_bytes())));
        lines.push(format!("ExecStart={}", self.command_line(arguments)));
        lines.push("# Puente stops its own children, in good order.\nKillMode=mixed\n".into());
        lines.join("\n")
    }

    fn command_line(&self, arguments: &[&[u8]]) -> String {
        // However they are quoted, systemd takes none of these in the name of the program itself.
        let is_odd = self.program.iter().any(|byte| byte.is_ascii_control() || br#""'\$*?["#.contains(byte));
        let launcher = is_odd.then_some([&b"/bin/sh"[..], b"-c", br#"exec "$0" "$@""#]).into_iter().flatten();
        let words = launcher.chain([self.program]).chain(arguments.iter().copied());
        Vec::from_iter(words.map(|word| quoted(word).replace('$', "$$"))).join(" ")
    }
}

fn quoted(word: &[u8]) -> String {
    let mut text = String::new();
    for chunk in word.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '%' => text.push_str("%%"),
                '"' | '\\' => text.extend(['\\', character]),
                _ if character.is_ascii_control() => _ = write!(text, "\\x{:02x}", u32::from(character)),
                _ => text.push(character),
            }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    let is_bare = word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.=:".contains(byte));
    if is_bare { text } else { format!("\"{text}\"") }
}

/// The letters and digits of a path, as part of a unit's name.
fn stem(path: &[u8]) -> String {
    let words = path.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let stem = Vec::from_iter(words.map(String::from_utf8_lossy)).join("-");
    if stem.is_empty() { "sync".into() } else { stem[stem.len().saturating_sub(LONGEST_STEM)..].into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_and_expands_to_nothing_else() {
        let setting = Setting { program: b"/bin/puente", folders: &[], home: "", owner: None };
        let line = setting.command_line(&[b"/srv/www", b"/a b/%h/$HOME/\"'\\\n\xff"]);
        assert_eq!(line, r#"/bin/puente /srv/www "/a b/%%h/$$HOME/\"'\\\x0a\xff""#);
    }
}
