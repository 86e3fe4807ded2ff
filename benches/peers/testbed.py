"""Two machines on one: each has a network namespace and an ext4 disk, and only each other to talk to."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path


def sh(*words: object) -> str:
    """Runs a program, without a shell, and returns what it printed."""
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{result.stderr}")
    return result.stdout.strip()


class Machine:
    def __init__(self, cleanup: ExitStack, scratch: Path, number: int) -> None:
        self.cleanup = cleanup
        self.namespace = f"puente-bench-{os.getpid()}-{number}"
        self.ip = f"192.0.2.{number}"
        self.disk = scratch / f"disk{number}"
        self.data = self.disk / "data"
        self._mount(scratch / f"disk{number}.img")
        self.data.mkdir()
        sh("ip", "netns", "add", self.namespace)
        cleanup.callback(sh, "ip", "netns", "delete", self.namespace)

    def _mount(self, image: Path) -> None:
        with image.open("wb") as file:
            file.truncate(24 << 30)
        sh("mkfs.ext4", "-q", "-i", "10240", "-E", "assume_storage_prezeroed=1", image)
        # Without direct I/O, a flush would only move pages from one cache to another.
        loop = sh("losetup", "--show", "--find", "--direct-io=on", image)
        self.cleanup.callback(sh, "losetup", "--detach", loop)
        self.disk.mkdir()
        sh("mount", loop, self.disk)
        self.cleanup.callback(sh, "umount", self.disk)

    def _inside(self, words: tuple[object, ...]) -> list[str]:
        prefix = ["nsenter", f"--net=/run/netns/{self.namespace}", "env", "-u", "PUENTE_HOME", "-u", "XDG_CONFIG_HOME"]
        return [*prefix, f"HOME={self.disk}", *map(str, words)]

    def sh(self, *words: object) -> str:
        return sh(*self._inside(words))

    def serve(self, port: int, *words: object) -> int:
        """Starts a server, waits until it listens, and stops it at the end. Returns its process id."""
        quiet = subprocess.DEVNULL
        server = subprocess.Popen(self._inside(words), stdin=quiet, stdout=quiet, stderr=quiet)
        self.cleanup.callback(server.wait)
        self.cleanup.callback(server.send_signal, signal.SIGTERM)
        while not self.sh("ss", "--no-header", "--listening", "--tcp", f"sport = :{port}"):
            if server.poll() is not None:
                raise SystemExit(f"{words[0]} ended before it listened")
            time.sleep(0.05)
        return server.pid


def pair(cleanup: ExitStack, scratch: Path) -> tuple[Machine, Machine]:
    """A sender and a receiver, joined by a veth pair."""
    sender, receiver = Machine(cleanup, scratch, 1), Machine(cleanup, scratch, 2)
    sender.sh("ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", receiver.namespace)
    for machine in (sender, receiver):
        machine.sh("ip", "address", "add", f"{machine.ip}/30", "dev", "eth0")
        for device in ("lo", "eth0"):
            machine.sh("ip", "link", "set", device, "up")
    return sender, receiver
