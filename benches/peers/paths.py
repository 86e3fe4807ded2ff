"""Times Puente against rsync over the same ssh, and Puente over TCP against QUIC. Prints tables of medians.

Needs what compare.py does, and nft, but not Unison.
"""

import argparse
import os
import statistics
from pathlib import Path
from random import randrange

from compare import timings

# Each pair: the contestant, and what it is held against.
CONTESTS = {"ssh": ("puente-ssh", "rsync"), "tcp": ("puente-tcp", "puente")}


def contest(tools: tuple[str, str], tree: Path, runs: int) -> str:
    samples: dict[str, dict[str, list[float]]] = {}
    seed = randrange(1 << 32)
    for tool in tools * runs:
        for step, taken in timings(tool, tree, seed):
            samples.setdefault(step, {}).setdefault(tool, []).append(taken)
    rows = [["Seconds", *tools, "Ratio"], ["---", *["--:"] * 3]]
    for step, by_tool in samples.items():
        ours, theirs = (statistics.median(by_tool[tool]) for tool in tools)
        rows.append([step, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="a large source tree, such as Linux's; it is only read")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CONTESTS, default=CONTESTS)
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("making disks and network namespaces takes root")
    for name in args.only:
        print(contest(CONTESTS[name], args.tree.resolve(), args.runs), end="\n\n")


if __name__ == "__main__":
    main()
