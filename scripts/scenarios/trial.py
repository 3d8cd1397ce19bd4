"""One run of a scenario: its brokers, its loads, what it measures, and its verdicts."""

import json
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from harness import ROOT
from harness.broker import Broker, binary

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

    @contextmanager
    def broker(self, flags: str = "", config: str = "", on: Path | None = None) -> Iterator[Broker]:
        """Its data is under `on` if that is given, and its log never is."""
        with tempfile.TemporaryDirectory(dir=on or self.directory) as home:
            broker = Broker(Path(home), self.directory / "broker.log", flags.split(), config)
            try:
                yield broker
                broker.stop()
            finally:
                broker.kill()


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


@cache
def bench_binary() -> str:
    if not os.environ.get("POSTINO_BIN"):
        subprocess.run(["cargo", "build", "--release", "--bins"], cwd=ROOT, check=True)
    return str(Path(binary()).with_name("postino-bench"))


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
