"""What a running process uses, as /proc tells it."""

from pathlib import Path


def mebibytes(pid: int, label: str = "VmRSS") -> float:
    """Resident memory: now, or with the label VmHWM, at its peak."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{label}:")[1].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    """Of the threads that are alive, to the nanosecond."""
    return sum(int(stat.read_text().split()[0]) for stat in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def handles(pid: int) -> int:
    """Threads and open files."""
    return sum(len(list(Path(f"/proc/{pid}/{kind}").iterdir())) for kind in ("task", "fd"))
