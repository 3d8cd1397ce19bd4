"""The disk under the brokers: how fast it syncs and reads, and how to forget what it cached."""

import mmap
import os
import statistics
import time
from pathlib import Path

BLOCK_BYTES = 8 << 20


def sync_seconds(directory: Path) -> float:
    """The usual time that overwriting one block durably takes."""
    path, times = directory / "sync-probe", []
    path.write_bytes(bytes(4096))
    with path.open("r+b", buffering=0) as file:
        for _ in range(100):
            start = time.monotonic()
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fdatasync(file.fileno())
            times.append(time.monotonic() - start)
    path.unlink()
    return statistics.median(times)


def read_bytes_per_second(directory: Path, size: int) -> float:
    """For a new file of about that size, read in order: the better of buffered and direct I/O."""
    path, block = directory / "read-probe", os.urandom(BLOCK_BYTES)
    with path.open("wb") as file:
        for _ in range(size // BLOCK_BYTES + 1):
            file.write(block)
    rates = []
    for flags in (os.O_RDONLY, os.O_RDONLY | os.O_DIRECT):
        evict_file(path)
        with open(os.open(path, flags), "rb", 0) as reader, mmap.mmap(-1, BLOCK_BYTES) as aligned:
            start = time.monotonic()
            while reader.readinto(aligned):
                pass
            rates.append(path.stat().st_size / (time.monotonic() - start))
    path.unlink()
    return max(rates)


def evict(directory: Path) -> None:
    for path in directory.rglob("*"):
        if path.is_file():
            evict_file(path)


def evict_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read_by(pids: list[int]) -> int:
    """What these processes have had the disk read."""
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("read_bytes:"))
