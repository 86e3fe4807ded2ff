"""Times a sync of 1,000 conflicted files with and without [merge] rules, and an idle sync. Prints medians.

The replicas are local directories, made in --scratch and removed again.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from contestants import PUENTE
from testbed import sh

RULES = '[merge]\n"*.c" = "text"\n'


def timed_sync(puente: Path, folder: Path, expected: int) -> float:
    began = time.perf_counter()
    result = subprocess.run([puente, "-C", folder, "sync"], capture_output=True, text=True, check=False)
    if result.returncode != expected:
        raise SystemExit(f"the sync exited with {result.returncode}, not {expected}:\n{result.stderr}")
    return time.perf_counter() - began


def run(puente: Path, scratch: Path, texts: list[bytes], rules: str) -> dict[str, float]:
    ours, theirs = scratch / "ours", scratch / "theirs"
    for folder in (ours, theirs):
        sh(puente, "init", folder, "--name", folder.name)
        (folder / ".puente/config.toml").write_text(rules)

    def write(folder: Path, above: bytes, below: bytes) -> None:
        for number, text in enumerate(texts):
            (folder / f"{number}.c").write_bytes(above + text + below)
        sh("sync", "--file-system", folder)

    write(ours, b"", b"")
    sh(puente, "-C", ours, "sync", "--peer", theirs, "--init")
    timed_sync(puente, ours, 0)
    idle = timed_sync(puente, ours, 0)
    write(ours, b"// ours\n", b"")
    write(theirs, b"", b"// theirs\n")
    conflicted = timed_sync(puente, ours, 0 if rules else 1)
    for folder in (ours, theirs) if rules else ():
        for number, text in enumerate(texts):
            if (folder / f"{number}.c").read_bytes() != b"// ours\n" + text + b"// theirs\n":
                raise SystemExit(f"{number}.c was merged wrongly in {folder.name}")
    return {"Nothing changed": idle, "Every file edited on both sides": conflicted}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="a tree of C files, such as Linux's; it is only read")
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scratch", type=Path, default=Path("/var/tmp"))
    parser.add_argument("--puente", type=Path, default=PUENTE)
    parser.add_argument("--before", type=Path, help="an older binary, to time without rules as well")
    args = parser.parse_args()
    sources = sorted(path for path in args.tree.rglob("*.c") if 100 < path.stat().st_size < 1 << 20)
    texts = [path.read_bytes() for path in sources[:: max(1, len(sources) // args.files)][: args.files]]
    columns = {"No rules": (args.puente, ""), "Merging": (args.puente, RULES)}
    if args.before:
        columns["Older binary"] = (args.before, "")
    samples: dict[str, dict[str, list[float]]] = {}
    for column, (puente, rules) in list(columns.items()) * args.runs:
        with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
            for step, taken in run(puente, Path(scratch), texts, rules).items():
                samples.setdefault(step, {}).setdefault(column, []).append(taken)
    print(f"| Seconds, for {len(texts):,} files of {sum(map(len, texts)) / 1e6:.1f} MB | {' | '.join(columns)} |")
    print("|---|" + "--:|" * len(columns))
    for step, by_column in samples.items():
        print(f"| {step} | {' | '.join(f'{statistics.median(by_column[name]):.3f}' for name in columns)} |")


if __name__ == "__main__":
    main()
