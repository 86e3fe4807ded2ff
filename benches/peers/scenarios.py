"""Each scenario changes the sender's folder, and yields a label whenever it is time to sync."""

import os
from collections.abc import Iterator
from pathlib import Path
from random import Random

from testbed import sh

MIB = 1 << 20


def files_in(directory: Path) -> list[Path]:
    found = (Path(parent, name) for parent, _, names in os.walk(directory) for name in names)
    return sorted(path for path in found if not path.is_symlink())


def source_tree(data: Path, tree: Path, dice: Random) -> Iterator[str]:
    top = data / "src"
    sh("cp", "--archive", tree, top)
    yield "tree: first sync"
    yield "tree: no change"
    files = files_in(top)
    for path in dice.sample(files, min(200, len(files))):
        lines = path.read_bytes().splitlines(keepends=True)
        lines.insert(dice.randint(0, len(lines)), b"a new line\n")
        path.write_bytes(b"".join(lines))
    yield "tree: 200 files edited"
    directories = [path for path in top.iterdir() if path.is_dir()]
    max(directories, key=lambda path: len(files_in(path))).rename(top / "renamed")
    yield "tree: directory renamed"


def large_file(data: Path, dice: Random) -> Iterator[str]:
    with (data / "image").open("wb") as image:
        for _ in range(1024):
            image.write(dice.randbytes(MIB))
    yield "1 GiB file: first sync"
    with (data / "image").open("r+b") as image:
        for _ in range(100):
            image.seek(dice.randrange(1023 * MIB))
            image.write(dice.randbytes(4096))
    yield "1 GiB file: 100 overwrites"
    sh("cp", data / "image", data / "image-copy")
    yield "1 GiB file: copied"
