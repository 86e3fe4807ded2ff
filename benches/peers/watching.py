"""Measures two watching daemons on one tree: how soon a saved file arrives, and what idling costs.

Needs root, and the programs ip, losetup and mkfs.ext4. The daemons are on two disks, in two network
namespaces that a veth pair joins.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from random import Random

import process
from contestants import PUENTE
from testbed import Machine, pair, sh


def start(puente: Path, sender: Machine, receiver: Machine) -> list[int]:
    """Returns the daemons' process ids, once the folders agree. Only the receiver has an address."""
    ids = []
    for machine, name in ((sender, "sender"), (receiver, "receiver")):
        machine.sh(puente, "init", machine.data, "--name", name)
        ids.append(machine.sh(puente, "-C", machine.data, "id"))
    sender.sh(puente, "-C", sender.data, "peer", "add", "receiver", ids[1], receiver.ip)
    receiver.sh(puente, "-C", receiver.data, "peer", "add", "sender", ids[0])
    pids = [machine.serve(7420, puente, "serve", machine.data) for machine in (receiver, sender)]
    sender.sh(puente, "-C", sender.data, "sync")
    os.sync()
    time.sleep(5)
    return pids[::-1]


def arrival(source: Machine, target: Machine, path: Path) -> float:
    """Seconds from the close of a changed file until the other folder shows the same bytes."""
    text = (source.data / path).read_bytes() + f"/* {time.time_ns()} */\n".encode()
    (source.data / path).write_bytes(text)
    began = time.perf_counter()
    while (target.data / path).read_bytes() != text:
        if time.perf_counter() - began > 60:
            raise SystemExit(f"{path} did not arrive")
        time.sleep(0.001)
    return time.perf_counter() - began


def command(*words: object) -> float:
    began = time.perf_counter()
    subprocess.run([str(word) for word in words], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def row(what: str, seconds: list[float]) -> None:
    median, slow = statistics.median(seconds), statistics.quantiles(seconds, n=10)[-1]
    print(f"| {what} | {median * 1000:.0f} ms; nine in ten within {slow * 1000:.0f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="a large source tree, such as Linux's; it is only read")
    parser.add_argument("--saves", type=int, default=50)
    parser.add_argument("--idle", type=float, default=60, help="seconds for which to measure idling")
    parser.add_argument("--puente", type=Path, default=PUENTE)
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("making disks and network namespaces takes root")

    with ExitStack() as cleanup:
        sender, receiver = pair(cleanup, Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))))
        sh("cp", "--archive", f"{args.tree}/.", sender.data)
        files = sorted(it.relative_to(sender.data) for it in sender.data.rglob("*") if it.is_file() and not it.is_symlink())
        pids, dice = start(args.puente.resolve(), sender, receiver), Random(1)

        print(f"| {len(files):,} files | Median |\n| --- | --- |")
        for what, source, target in (("the dialing side", sender, receiver), ("the dialed side", receiver, sender)):
            saves = []
            for _ in range(args.saves):
                time.sleep(dice.uniform(0.2, 0.4))
                saves.append(arrival(source, target, dice.choice(files)))
            row(f"A file saved on {what} arrives", saves)
        time.sleep(5)
        for name in ("sync", "status"):
            row(f"Idle `{name}`", [command(args.puente, "-C", sender.data, name) for _ in range(args.saves)])
        time.sleep(5)
        before = [process.cpu_seconds(pid) for pid in pids]
        time.sleep(args.idle)
        for name, pid, used in zip(("Sender", "Receiver"), pids, before):
            share = (process.cpu_seconds(pid) - used) / args.idle
            memory = f"{process.mebibytes(pid):.0f} MiB (peak {process.mebibytes(pid, 'VmHWM'):.0f})"
            print(f"| {name}, idle | {share:.4%} of a core, {memory} |")
        sh("diff", "--recursive", "--brief", "--no-dereference", "--exclude=.puente", sender.data, receiver.data)


if __name__ == "__main__":
    main()
