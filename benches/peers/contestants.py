"""Sets up each synchroniser, untimed, and gives the command that makes the receiver match the sender."""

from collections.abc import Callable
from pathlib import Path

from testbed import Machine, sh

PUENTE = Path(__file__).resolve().parents[2] / "target/release/puente"


def puente(sender: Machine, receiver: Machine) -> list[object]:
    ids = []
    for machine, name in ((sender, "sender"), (receiver, "receiver")):
        machine.sh(PUENTE, "init", machine.data, "--name", name)
        ids.append(machine.sh(PUENTE, "-C", machine.data, "id"))
    sender.sh(PUENTE, "-C", sender.data, "peer", "add", "receiver", ids[1], receiver.ip)
    receiver.sh(PUENTE, "-C", receiver.data, "peer", "add", "sender", ids[0])
    receiver.serve(7420, PUENTE, "serve", receiver.data, "--no-watch")
    return [PUENTE, "-C", sender.data, "sync"]


def ssh_options(sender: Machine, receiver: Machine) -> str:
    """Starts sshd. The client gets its fastest cipher and key exchange."""
    user_key, host_key = sender.disk / "user-key", receiver.disk / "host-key"
    for key in (user_key, host_key):
        sh("ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", key)
    settings = receiver.disk / "sshd_config"
    settings.write_text(
        f"HostKey {host_key}\nAuthorizedKeysFile {user_key}.pub\nStrictModes no\nPidFile none\n"
        f"SetEnv HOME={receiver.disk}\n"
    )
    Path("/run/sshd").mkdir(exist_ok=True)
    receiver.serve(22, "/usr/sbin/sshd", "-D", "-f", settings)
    known = sender.disk / "known_hosts"
    known.write_text(f"{receiver.ip} {host_key.with_suffix('.pub').read_text()}")
    settings = sender.disk / "ssh_config"
    settings.write_text(
        f"IdentityFile {user_key}\nUserKnownHostsFile {known}\n"
        "Ciphers aes128-gcm@openssh.com\nKexAlgorithms curve25519-sha256\n"
    )
    return f"-F {settings}"


def puente_ssh(sender: Machine, receiver: Machine) -> list[object]:
    options = ["--ssh-command", f"ssh {ssh_options(sender, receiver)}", "--remote-path", PUENTE]
    sender.sh(PUENTE, "-C", sender.data, "sync", "--peer", f"{receiver.ip}:{receiver.data}", "--init", *options)
    return [PUENTE, "-C", sender.data, "sync"]


def puente_tcp(sender: Machine, receiver: Machine) -> list[object]:
    """UDP is dropped, and the sender has learnt that from one sync of nothing."""
    receiver.sh("nft", "add table ip wall; add chain ip wall input { type filter hook input priority 0; }")
    receiver.sh("nft", "add rule ip wall input meta l4proto udp drop")
    command = puente(sender, receiver)
    sender.sh(*command)
    return command


def rsync(sender: Machine, receiver: Machine) -> list[object]:
    shell = f"--rsh=ssh {ssh_options(sender, receiver)}"
    return ["rsync", "--archive", "--delete", shell, f"{sender.data}/", f"{receiver.ip}:{receiver.data}"]


def unison(sender: Machine, receiver: Machine) -> list[object]:
    roots = [sender.data, f"ssh://{receiver.ip}/{receiver.data}"]
    unattended = ["-batch", "-silent", "-log=false", "-confirmbigdel=false"]
    return ["unison", *roots, *unattended, "-times", "-sshargs", ssh_options(sender, receiver)]


CONTESTANTS: dict[str, Callable[[Machine, Machine], list[object]]] = {
    "puente": puente,
    "puente-ssh": puente_ssh,
    "puente-tcp": puente_tcp,
    "rsync": rsync,
    "unison": unison,
}
