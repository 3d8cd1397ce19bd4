"""One run of a scenario: its brokers, its loads, what it measures, and its verdicts."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.broker import Broker, bench_binary, serve

MIB = 1 << 20
LOAD_SECONDS_MAX = 1800


class LoadError(Exception):
    """postino-bench failed."""


@dataclass
class Trial:
    directory: Path
    scale: float
    missed: int = 0

    def size(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def show(self, what: str, figure: str) -> None:
        print(f"  {what}: {figure}", flush=True)

    def check(self, what: str, figure: str, target: str, holds: bool) -> None:
        self.show(what, f"{figure} (target: {target}) {'holds' if holds else 'MISSED'}")
        self.missed += not holds

    def at_most(self, what: str, value: float, limit: float, unit: str) -> None:
        self.check(what, f"{value:,.2f} {unit}", f"at most {limit:,.5g}", value <= limit)

    def broker(
        self, flags: str = "", config: str = "", on: Path | None = None
    ) -> AbstractContextManager[Broker]:
        """Its data is under `on` if that is given, and its log never is."""
        return serve(self.directory / "broker.log", flags.split(), config, on or self.directory)


class Load:
    """A run of postino-bench, in the background."""

    def __init__(self, broker: Broker, options: str) -> None:
        command = [bench_binary(), "--url", broker.url, "--json", "--timeout", "60s"]
        self.options = options
        self.process = subprocess.Popen(
            [*command, *shlex.split(options)], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )

    def result(self) -> dict[str, Any]:
        try:
            output, errors = self.process.communicate(timeout=LOAD_SECONDS_MAX)
        finally:
            self.process.kill()
        if self.process.returncode != 0:
            raise LoadError(f"postino-bench {self.options}: {errors.decode()[-500:]}")
        return dict(json.loads(output))


def bench(broker: Broker, options: str) -> dict[str, Any]:
    return Load(broker, options).result()


def memory(broker: Broker) -> int:
    """Resident anonymous bytes: the heap and stacks, without the log's page cache."""
    status = Path(f"/proc/{broker.process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) * 1024


def descriptors(broker: Broker) -> int:
    return len(os.listdir(f"/proc/{broker.process.pid}/fd"))


def disk(broker: Broker) -> int:
    """The bytes allocated to the data directory."""
    used = 0
    for file in Path(broker.command[broker.command.index("--data-dir") + 1]).rglob("*"):
        with suppress(FileNotFoundError):
            used += file.stat().st_blocks * 512
    return used


def within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
