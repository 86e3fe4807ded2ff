"""Times Puente, rsync and Unison on the same work, and prints a Markdown table of medians.

Needs root, and the programs rsync, unison, sshd, ip, losetup and mkfs.ext4. The clock runs until the
receiver's disk is flushed, and every result is then compared byte for byte.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random, randrange

import chart
import scenarios
from contestants import CONTESTANTS
from testbed import pair, sh


def timings(tool: str, tree: Path, seed: int) -> Iterator[tuple[str, float]]:
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        sender, receiver = pair(cleanup, scratch)
        command, dice = CONTESTANTS[tool](sender, receiver), Random(seed)
        steps = itertools.chain(scenarios.source_tree(sender.data, tree, dice), scenarios.large_file(sender.data, dice))
        for step in steps:
            os.sync()
            # rsync would miss an edit made in the same second as the last one.
            time.sleep(1.2)
            start = time.perf_counter()
            sender.sh(*command)
            sh("sync", "--file-system", receiver.data)
            taken = time.perf_counter() - start
            sh("diff", "--recursive", "--brief", "--no-dereference", "--exclude=.puente", sender.data, receiver.data)
            print(f"{tool}, {step}: {taken:.2f} s", file=sys.stderr)
            yield step, taken


def table(results: dict[str, dict[str, float]], tools: list[str]) -> str:
    rows = [["Seconds", *tools, "Lead"], ["---", *["--:"] * (len(tools) + 1)]]
    for step, seconds in results.items():
        best_other = min(taken for tool, taken in seconds.items() if tool != "puente")
        rows.append([step, *(f"{seconds[tool]:.2f}" for tool in tools), f"{best_other / seconds['puente']:.1f}x"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="a large source tree, such as Linux's; it is only read")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--against", nargs="+", choices=["rsync", "unison"], default=["rsync", "unison"])
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("making disks and network namespaces takes root")

    tools, seed = ["puente", *args.against], randrange(1 << 32)
    samples: dict[str, dict[str, list[float]]] = {}
    for tool in tools * args.runs:
        for step, taken in timings(tool, args.tree.resolve(), seed):
            samples.setdefault(step, {}).setdefault(tool, []).append(taken)
    results = {step: {tool: statistics.median(runs) for tool, runs in by_tool.items()} for step, by_tool in samples.items()}
    print(table(results, tools))
    if args.chart:
        args.chart.write_text(chart.svg(results))


if __name__ == "__main__":
    main()
