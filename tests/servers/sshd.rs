//! Debian's OpenSSH server, with keys and settings of the test's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::network::{listening, run};
use crate::support::{Running, World};

/// That of root, as the server sees it, and what `openssl passwd -6` makes of it.
pub const PASSWORD: &str = "sesame";
const HASHED: &str =
    "$6$puente$vQKSVKxPrgKUtLSLZzsSn3HUzCMINC4harNt5OhyA8D0X3oK97jjjAfwizQdQ7P.o02W9Te77/3I5.OAUkqsB1";

pub struct Sshd {
    dir: PathBuf,
    _process: Running,
}

impl Sshd {
    /// Listens on this thread's host. The client knows it as `far`, at `ip`, and logs in with a home
    /// directory of `far-home` in `world`.
    pub fn start(world: &World, ip: &str) -> Self {
        let (dir, home) = (world.folder("ssh").root, world.folder("far-home").root);
        let (at, home) = (dir.display(), home.display());
        for key in ["host", "user", "stranger"] {
            run(&format!("ssh-keygen -q -N  -t ed25519 -f {at}/{key}"));
        }
        let programs = Path::new(env!("CARGO_BIN_EXE_puente")).parent().unwrap().display();
        let write = |name: &str, text: String| fs::write(dir.join(name), text).unwrap();
        write(
            "sshd_config",
            format!(
                "HostKey {at}/host\nAuthorizedKeysFile {at}/authorized_keys\nStrictModes no\nPidFile none\n\
                 UsePAM yes\nPermitRootLogin yes\nKbdInteractiveAuthentication no\n\
                 SetEnv HOME={home} \"PATH={programs}:/usr/bin:/bin\"\n"
            ),
        );
        write(
            "config",
            format!(
                "Host far\nHostName {ip}\nUser root\nIdentityFile {at}/user\nIdentitiesOnly yes\n\
                 PasswordAuthentication no\n\
                 UserKnownHostsFile {at}/known_hosts\nKexAlgorithms curve25519-sha256\nRequestTTY force\n"
            ),
        );
        write("known_hosts", format!("{ip} {}", fs::read_to_string(dir.join("host.pub")).unwrap()));
        fs::create_dir_all("/run/sshd").unwrap();
        write("shadow", format!("root:{HASHED}:::::::\n"));
        // The mount is seen only by the server, in a namespace of its own.
        let script = r#"mount --bind "$0/shadow" /etc/shadow && exec /usr/sbin/sshd -D -f "$0/sshd_config""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "--propagation", "private", "sh", "-c", script]).arg(&dir);
        let sshd = Self { _process: listening(22, command), dir };
        sshd.authorize("user", None);
        sshd
    }

    /// Makes `key` the only one that may log in.
    pub fn authorize(&self, key: &str, forced_command: Option<&str>) {
        let options = forced_command.map(|command| format!("restrict,command=\"{command}\" "));
        let key = fs::read_to_string(self.file(&format!("{key}.pub"))).unwrap();
        fs::write(self.file("authorized_keys"), options.unwrap_or_default() + &key).unwrap();
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// For `--ssh-command`.
    pub fn command(&self) -> String {
        format!("ssh -F '{}'", self.file("config").display())
    }
}
