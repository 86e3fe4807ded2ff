"""Runs three daemons on loopback, with a writer in each folder, and stops or kills them at random.

It fails unless the folders agree at the end, nothing is lost, and memory stays flat. The oracle:

- Each writer has a directory that only it changes, by every kind of operation. Every replica must end
  with exactly what that writer left there, so no edit is lost and no deletion undone.
- All writers append numbered lines to the same few files. On every replica, each line must be in its
  file or in one of that file's conflict copies.
"""

import argparse
import json
import os
import signal
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from random import Random, randrange

import process
from contestants import PUENTE
from testbed import sh

NAMES = "abc"
# a and b dial each other. c is as if behind NAT.
DIALS = {"a": "b", "b": "a", "c": "ab"}
OWN_FILES, SHARED_FILES = 200, 20


class Replica:
    def __init__(self, puente: Path, scratch: Path, name: str) -> None:
        self.puente, self.name, self.root, self.log = puente, name, scratch / name, scratch / f"{name}.log"
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        sh(puente, "init", self.root, "--name", name)

    def run(self, *words: str) -> str:
        result = subprocess.run([self.puente, "-C", self.root, *words], capture_output=True, text=True, check=False)
        if result.returncode > 1:
            raise SystemExit(f"{' '.join(words)} failed on {self.name}:\n{result.stderr}")
        return result.stdout.strip()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.daemon = subprocess.Popen([self.puente, "serve", self.root, "--listen", self.address], stderr=log)

    def stop(self, how: signal.Signals) -> None:
        if self.daemon.poll() is not None:
            raise SystemExit(f"the daemon of {self.name} ended by itself, with {self.daemon.returncode}")
        self.daemon.send_signal(how)
        if self.daemon.wait(timeout=30) != 0 and how == signal.SIGTERM:
            raise SystemExit(f"the daemon of {self.name} did not end cleanly")

    def files(self, directory: str) -> dict[str, bytes]:
        top = self.root / directory
        return {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()}


class Writer(threading.Thread):
    def __init__(self, replica: Replica, dice: Random, rate: float, until: float) -> None:
        super().__init__(daemon=True)
        self.replica, self.dice, self.rate, self.until = replica, dice, rate, until
        self.top = replica.root / f"own-{replica.name}"
        self.own: dict[str, bytes] = {}
        self.lines: list[tuple[str, bytes]] = []
        self.steps, self.raced, self.finished = 0, 0, False

    def run(self) -> None:
        steps = [self.create, self.overwrite, self.replace, self.move, self.append_line, self.move_directory]
        while time.monotonic() < self.until:
            self.steps += 1
            step = self.dice.choices(steps, [6, 3, 3, 2, 4, 0.2])[0] if self.own else self.create
            (self.delete if len(self.own) > OWN_FILES else step)()
            time.sleep(self.dice.expovariate(self.rate))
        self.finished = True

    def content(self) -> bytes:
        return self.dice.randbytes(self.dice.choices([20, 5000, 300_000, 2_000_000], [50, 45, 4.5, 0.5])[0])

    def new_path(self) -> str:
        path = f"d{self.dice.randrange(8)}/e{self.dice.randrange(3)}/f{self.steps}"
        (self.top / path).parent.mkdir(parents=True, exist_ok=True)
        return path

    def old_path(self) -> str:
        return self.dice.choice(list(self.own))

    def write(self, path: str) -> None:
        self.own[path] = self.content()
        (self.top / path).write_bytes(self.own[path])

    def create(self) -> None:
        self.write(self.new_path())

    def overwrite(self) -> None:
        self.write(self.old_path())

    def replace(self) -> None:
        path = self.old_path()
        self.write(f"{path}.new")
        self.rename(f"{path}.new", path)

    def move(self) -> None:
        self.rename(self.old_path(), self.new_path())

    def rename(self, old: str, new: str) -> None:
        (self.top / old).rename(self.top / new)
        self.own[new] = self.own.pop(old)

    def move_directory(self) -> None:
        old, new = self.old_path().split("/")[0], f"m{self.steps}"
        (self.top / old).rename(self.top / new)
        self.own = {new + path[len(old) :] if path.startswith(f"{old}/") else path: it for path, it in self.own.items()}

    def delete(self) -> None:
        path = self.old_path()
        (self.top / path).unlink()
        del self.own[path]

    def append_line(self) -> None:
        name, line = f"s{self.dice.randrange(SHARED_FILES):02}", f"{self.replica.name}{self.steps}".encode()
        path = self.replica.root / "shared" / name
        with path.open("ab", buffering=0) as file:
            file.write(line + b"\n")
            # A write to a file that was replaced while it was open is promised only to history.
            if os.fstat(file.fileno()).st_ino == path.stat().st_ino:
                self.lines.append((name, line))
            else:
                self.raced += 1


def unsettle(replicas: list[Replica], dice: Random, seconds: float) -> tuple[int, list[tuple[float, int]]]:
    """Restarts daemons. The first is spared after a third of the time, and its use is sampled from then on."""
    began, restarts, samples = time.monotonic(), 0, []
    while (elapsed := time.monotonic() - began) < seconds:
        time.sleep(1)
        is_spared = elapsed > seconds / 3
        if is_spared:
            samples.append((process.mebibytes(replicas[0].daemon.pid), process.handles(replicas[0].daemon.pid)))
        if dice.random() < 1 / 15:
            victim = dice.choice(replicas[is_spared:])
            victim.stop(dice.choice([signal.SIGTERM, signal.SIGKILL]))
            time.sleep(dice.uniform(0, 4))
            victim.start()
            restarts += 1
    return restarts, samples


def faults(replica: Replica, writers: list[Writer]) -> list[str]:
    found = []
    for writer in writers:
        here = replica.files(writer.top.name)
        wrong = [path for path in here.keys() | writer.own.keys() if here.get(path) != writer.own.get(path)]
        found += [f"{replica.name} has the wrong {writer.top.name}/{path}" for path in wrong]
    kept = {(name.split(".")[0], line) for name, text in replica.files("shared").items() for line in text.split()}
    lost = [line for writer in writers for line in writer.lines if line not in kept]
    return found + [f"{replica.name} lacks the line {line!r} of shared/{name}" for name, line in lost]


def await_agreement(replicas: list[Replica], writers: list[Writer]) -> float:
    """The daemons get no help: no command runs until the disks are right."""
    began = time.monotonic()
    while True:
        try:
            found = [fault for replica in replicas for fault in faults(replica, writers)]
        except FileNotFoundError as error:
            found = [str(error)]
        if not found:
            return time.monotonic() - began
        if time.monotonic() - began > 120:
            raise SystemExit("\n".join([*found[:20], f"{len(found)} faults"]))
        time.sleep(1)


def check_ledgers(replicas: list[Replica]) -> None:
    time.sleep(10)
    states = [json.loads(replica.run("status", "--json")) for replica in replicas]
    if len({state["root"] for state in states}) > 1 or any(state["pending"] for state in states):
        raise SystemExit(f"the ledgers differ, or paths are pending: {states}")


def check_flat(samples: list[tuple[float, int]]) -> None:
    """The first quarter is for caches to fill."""
    quarter = len(samples) // 4
    for what, column, slack in (("MiB", 0, 3), ("threads and open files", 1, 10)):
        medians = [statistics.median(it[column] for it in samples[n * quarter :][:quarter]) for n in range(4)]
        print(f"{what}, by quarter: {', '.join(f'{median:.1f}' for median in medians)}")
        if medians[3] > medians[1] + slack:
            raise SystemExit(f"{what} grew")


def soak(puente: Path, scratch: Path, seconds: float, rate: float, dice: Random) -> None:
    replicas = [Replica(puente, scratch, name) for name in NAMES]
    for replica in replicas:
        (replica.root / "shared").mkdir()
        for other in (other for other in replicas if other is not replica):
            address = [other.address] if other.name in DIALS[replica.name] else []
            replica.run("peer", "add", other.name, other.run("id"), *address)
    for replica in replicas:
        replica.start()
    try:
        writers = [Writer(it, Random(dice.random()), rate, time.monotonic() + seconds) for it in replicas]
        for writer in writers:
            writer.start()
        restarts, samples = unsettle(replicas, dice, seconds)
        for writer in writers:
            writer.join()
        if not all(writer.finished for writer in writers):
            raise SystemExit("a writer did not find its files as it had left them")
        steps, raced = sum(it.steps for it in writers), sum(it.raced for it in writers)
        print(f"{steps:,} writes and {restarts} restarts; {raced} lines went to a file that had just been replaced")
        print(f"nothing lost, and all folders right {await_agreement(replicas, writers):.0f} s after the last write")
        check_ledgers(replicas)
        check_flat(samples)
    finally:
        for replica in replicas:
            replica.daemon.kill()
            replica.daemon.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=10, help="writes a second, in each folder")
    parser.add_argument("--seed", type=int, default=randrange(1 << 32))
    parser.add_argument("--puente", type=Path, default=PUENTE)
    args = parser.parse_args()

    scratch = Path(tempfile.mkdtemp(prefix="puente-soak-", dir="/var/tmp"))
    os.environ["PUENTE_HOME"] = str(scratch / "home")
    print(f"seed {args.seed}; the folders and logs stay in {scratch} if it fails", flush=True)
    soak(args.puente.resolve(), scratch, args.minutes * 60, args.rate, Random(args.seed))
    sh("rm", "--recursive", scratch)


if __name__ == "__main__":
    main()
