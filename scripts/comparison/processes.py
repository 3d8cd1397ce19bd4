"""Starts, watches and ends process trees, each in a process group of its own."""

import os
import signal
import statistics
import subprocess
import threading
import time
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

SAMPLE_SECONDS = 0.04
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
LISTENING = "0A"
LOOPBACK = {"0100007F", f"{'0' * 24}01000000", f"{'0' * 16}FFFF00000100007F"}


class Tree:
    """A process and all that it starts, held to a list of CPUs."""

    def __init__(
        self,
        command: Sequence[str | Path],
        cpus: str,
        output: IO[str] | int,
        env: Mapping[str, str] | None = None,
    ) -> None:
        inherited = {key: it for key, it in os.environ.items() if not key.startswith("POSTINO_")}
        self.process = subprocess.Popen(
            ["taskset", "--cpu-list", cpus, *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**inherited, **(env or {})},
            process_group=0,
            text=True,
            errors="replace",
        )

    def is_running(self) -> bool:
        return self.process.poll() is None

    def signal(self, number: signal.Signals) -> None:
        if self.is_running():
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def pids(self) -> list[int]:
        children: dict[int, list[int]] = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                parent = int(stat.read_text().rpartition(")")[2].split()[1])
                children.setdefault(parent, []).append(int(stat.parent.name))
        found = [self.process.pid]
        for pid in found:
            found.extend(children.get(pid, []))
        return found

    def ports_beyond_loopback(self) -> Iterator[int]:
        sockets = set()
        for pid in self.pids():
            for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
                with suppress(OSError):
                    sockets.add(os.readlink(descriptor))
        for table in Path("/proc/net").glob("tcp*"):
            for line in table.read_text().splitlines()[1:]:
                _, local, _, state, *_, inode = line.split()[:10]
                host, port = local.split(":")
                if state == LISTENING and f"socket:[{inode}]" in sockets and host not in LOOPBACK:
                    yield int(port, 16)


class Meter:
    """Samples a tree's CPU time and memory, so that a load's setup can be left out afterwards.

    A process's CPU clock counts all its threads, dead ones and io_uring's workers included.
    """

    def __init__(self, tree: Tree) -> None:
        self.cpu_by_pid = dict.fromkeys(tree.pids(), 0.0)
        self.times: list[float] = []
        self.cpu: list[float] = []
        self.resident_bytes = self.anonymous_bytes = 0
        self.done = threading.Event()
        self.thread = threading.Thread(target=self.watch)

    def __enter__(self) -> Self:
        self.sample()
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        self.thread.join()
        self.sample()

    def watch(self) -> None:
        while not self.done.wait(SAMPLE_SECONDS):
            self.sample()

    def sample(self) -> None:
        resident = anonymous = 0
        for pid in self.cpu_by_pid:
            with suppress(OSError):
                # The clock that clock_getcpuclockid(3) names.
                self.cpu_by_pid[pid] = time.clock_gettime(~pid << 3 | 2)
                pages, mapped = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
                resident, anonymous = resident + pages, anonymous + pages - mapped
        self.times.append(time.monotonic())
        self.cpu.append(sum(self.cpu_by_pid.values()))
        self.resident_bytes = max(self.resident_bytes, resident * PAGE_BYTES)
        self.anonymous_bytes = max(self.anonymous_bytes, anonymous * PAGE_BYTES)

    def cpu_seconds(self, start: float, end: float) -> float:
        return self.cpu_at(end) - self.cpu_at(start)

    def cpu_at(self, moment: float) -> float:
        moment = min(max(moment, self.times[0]), self.times[-1])
        after = min(bisect(self.times, moment), len(self.times) - 1)
        around = slice(after - 1, after + 1)
        since = [it - moment for it in self.times[around]]
        return statistics.linear_regression(since, self.cpu[around]).intercept
