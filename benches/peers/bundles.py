"""Times a first bundle of a tree against `tar | zstd -3`, and counts a drop box's requests. Prints medians.

Needs root, and the programs tar, zstd, ip, losetup and mkfs.ext4. Each side has a fresh ext4 disk, and the tree
is in the page cache. The bundle's time includes the first scan and its flush; the archive is not flushed.
"""

import argparse
import json
import os
import shlex
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random, randrange

import scenarios
from contestants import PUENTE
from testbed import Machine, pair, sh

Figures = Iterator[tuple[str, float]]


def timed(job: Callable[[], object]) -> float:
    os.sync()
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def archive(sender: Machine, receiver: Machine, _steps: Iterator[str]) -> Figures:
    file = sender.disk / "archive"
    data, target, quoted = (shlex.quote(str(path)) for path in (sender.data, receiver.data, file))
    yield "write, s", timed(lambda: sh("sh", "-c", f"tar -C {data} -c . | zstd -3 >{quoted}"))
    yield "size, MiB", file.stat().st_size / scenarios.MIB
    yield "apply and flush, s", timed(lambda: sh("sh", "-c", f"zstd -dc {quoted} | tar -C {target} -x; sync -f {target}"))


def acquaint(sender: Machine, receiver: Machine) -> None:
    for machine in (sender, receiver):
        machine.sh(PUENTE, "init", machine.data)
    for host, guest in ((sender, receiver), (receiver, sender)):
        host.sh(PUENTE, "-C", host.data, "peer", "add", "other", guest.sh(PUENTE, "-C", guest.data, "id"))


def bundle(sender: Machine, receiver: Machine, steps: Iterator[str]) -> Figures:
    acquaint(sender, receiver)
    file = sender.disk / "bundle"

    def create(writer: Machine) -> None:
        writer.sh(PUENTE, "-C", writer.data, "bundle", "create", file, "--for", "other")

    def apply(reader: Machine) -> None:
        reader.sh(PUENTE, "-C", reader.data, "bundle", "apply", file)
        sh("sync", "--file-system", reader.data)

    yield "write, s", timed(lambda: create(sender))
    yield "size, MiB", file.stat().st_size / scenarios.MIB
    yield "apply and flush, s", timed(lambda: apply(receiver))
    for step in steps:
        create(receiver)
        apply(sender)
        create(sender)
        yield f"{step}, MiB", file.stat().st_size / scenarios.MIB
        apply(receiver)


def drop_box(sender: Machine, receiver: Machine, steps: Iterator[str]) -> Figures:
    """A directory takes the same requests as a bucket, where each 8 MiB of an upload is one."""
    acquaint(sender, receiver)
    box = sender.disk / "box"
    box.mkdir()

    def requests(machine: Machine) -> int:
        report = json.loads(machine.sh(PUENTE, "-C", machine.data, "sync", "--peer", f"box://{box}", "--json"))
        return int(report["peers"][0]["round_trips"])

    def exchange() -> int:
        return sum(map(requests, [sender, receiver] * 2))

    yield "tree: first sync, requests of four visits", exchange()
    for step in steps:
        yield f"{step}, requests of four visits", exchange()


def figures(contestant: Callable[[Machine, Machine, Iterator[str]], Figures], tree: Path, seed: int) -> Figures:
    with ExitStack() as cleanup:
        sender, receiver = pair(cleanup, Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))))
        steps = scenarios.source_tree(sender.data, tree, Random(seed))
        next(steps)
        yield from contestant(sender, receiver, steps)
        sh("diff", "--recursive", "--brief", "--no-dereference", "--exclude=.puente", sender.data, receiver.data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="a large source tree, such as Linux's; it is only read")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("making disks and network namespaces takes root")

    samples: dict[str, dict[str, list[float]]] = {}
    seed = randrange(1 << 32)
    for contestant in [bundle, archive] * args.runs + [drop_box]:
        column = "archive" if contestant is archive else "puente"
        for row, figure in figures(contestant, args.tree.resolve(), seed):
            samples.setdefault(row, {}).setdefault(column, []).append(figure)
    print("| | Puente | tar and zstd -3 | Ratio |\n| --- | --: | --: | --: |")
    for row, columns in samples.items():
        ours, *theirs = (statistics.median(runs) for runs in columns.values())
        against = f"{theirs[0]:.4g} | {ours / theirs[0]:.2f}" if theirs else " | "
        print(f"| {row} | {ours:.4g} | {against} |")


if __name__ == "__main__":
    main()
