"""Measures one row on one broker, within a time limit, whatever the broker does."""

import itertools
import os
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from . import Failure, TimedOut, Unsupported, disk, loads
from .broker import Broker, Postino
from .loads import Figures
from .processes import Meter, Tree
from .results import Result
from .rows import ROWS, Kind, Row

SLACK_SECONDS = 6
STRAGGLERS_PER_SECOND = 100
NUMBERS = itertools.count()


def measure(broker: Broker, row: Row, repeat: int, paced_rate: int) -> Result:
    result, started = Result(row.name, broker.name, repeat), time.monotonic()
    turn = Turn(broker, row, paced_rate)
    try:
        if row.need and row.need in broker.lacks:
            raise Unsupported(broker.lacks[row.need])
        broker.signal(signal.SIGCONT)
        result.figures = turn.take()
        if broker.is_running():
            broker.settle(turn.seconds / 3)
    except Failure as failure:
        result.status, result.reason = failure.status, str(failure)
        # What it has left to do must not count against its next row.
        if isinstance(failure, TimedOut):
            broker.discard()
    broker.signal(signal.SIGSTOP)
    os.sync()
    result.command, result.wall_seconds = turn.command, time.monotonic() - started
    return result


class Turn:
    def __init__(self, broker: Broker, row: Row, paced_rate: int = 0) -> None:
        self.broker, self.row, self.paced_rate = broker, row, paced_rate
        self.seconds = broker.setting.seconds
        self.addresses: list[str] = []
        self.command = ""
        self.stage = ""

    def take(self) -> Figures:
        match self.row.kind:
            case Kind.IDLE:
                return self.idle()
            case Kind.COLD:
                return self.cold()
            case Kind.UPKEEP:
                return self.upkeep()
            case Kind.LOW_LATENCY:
                with self.own_postino("--low-latency"):
                    return self.paced()
        self.warm_up()
        if self.broker.rehearses and self.row.kind == Kind.TIMED and self.row.setup_seconds < 10:
            self.timed()
            self.broker.settle(self.seconds)
            self.warm_up()
        match self.row.kind:
            case Kind.COUNTED:
                return self.counted()
            case Kind.PACED:
                return self.paced()
            case Kind.JMS:
                return self.jms()
            case Kind.ONE_CORE:
                return self.on_one_core()
        return self.timed()

    def warm_up(self) -> None:
        if not self.broker.is_running():
            self.broker.discard()
            self.broker.start()
        if not self.broker.is_warm:
            rows = {row.name: row for row in ROWS}
            for name in self.broker.warm_up:
                Turn(self.broker, rows[name]).timed()
            self.broker.settle(2 * self.seconds)
            self.broker.is_warm = True

    @contextmanager
    def limit(self, seconds: float) -> Iterator[None]:
        """For a load that should take that long."""
        allowed = (
            2 * seconds + SLACK_SECONDS + self.row.setup_seconds
        ) * self.broker.setting.patience

        def expire(*_: object) -> None:
            raise TimedOut(f"still {self.stage} after {allowed:.0f} s")

        signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, allowed)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def declare(self) -> None:
        self.stage = "making its queues"
        self.addresses = self.broker.declare(self.row, f"bench-{next(NUMBERS)}")
        self.stage = "attaching links, sending or delivering"

    @contextmanager
    def fresh_destinations(self, seconds: float) -> Iterator[None]:
        with self.limit(seconds):
            self.declare()
            yield
        try:
            with self.limit(seconds):
                self.broker.tidy()
        except TimedOut:
            self.broker.discard()

    def bench(self, *options: str) -> Figures:
        command = loads.bench_command(self.broker, self.row, [*self.addresses, *options])
        self.record(command)
        return loads.bench(self.broker, self.row, command)

    def record(self, command: list[str]) -> None:
        words = (Path(it).name if os.path.exists(it) else it for it in command)
        self.command = " ".join(f'"{it}"' if "'" in it else shlex.quote(it) for it in words)

    def timed(self, *options: str, seconds: float = 0) -> Figures:
        seconds = seconds or self.seconds
        with self.fresh_destinations(seconds):
            return self.bench("--duration", f"{seconds:g}s", *options)

    def counted(self) -> Figures:
        """Raises the count, from one that the slowest peer can bear, until the load lasts."""
        messages = (5_000 if self.row.is_persistent else 50_000) // self.row.number(
            "--consumers", 1
        )
        while True:
            self.warm_up()
            with self.fresh_destinations(self.seconds):
                figures = self.bench("--messages", str(messages))
            if figures["seconds"] >= 0.7 * self.seconds:
                return figures
            messages = round(messages * min(1.1 * self.seconds / figures["seconds"], 50))

    def paced(self) -> Figures:
        figures = self.timed("--rate", str(self.paced_rate), seconds=2 * self.seconds)
        return {**figures, "offered_rate": self.paced_rate}

    @contextmanager
    def own_postino(self, *flags: str) -> Iterator[Postino]:
        """One with these flags, for this row alone."""
        assert isinstance(self.broker, Postino)
        self.broker = own = type(self.broker)(self.broker.setting)
        own.flags, own.directory = flags, own.setting.directory / self.row.name
        try:
            self.warm_up()
            yield own
        finally:
            own.discard()

    def upkeep(self) -> Figures:
        """The smallest segments make the log rotate and take checkpoints all the time, and a
        trickle that nobody consumes leaves each segment a few messages to compact.
        """
        self.row = replace(self.row, suffix="core.0")
        with self.own_postino("--segment-size", "1MiB") as small, ExitStack() as stack:
            trickle = ["--address", "stragglers.core.0", "--consumers", "0", "--messages", "100000"]
            trickle += ["--rate", str(STRAGGLERS_PER_SECOND)]
            command = loads.bench_command(small, self.row, trickle)
            stragglers = Tree(command, small.setting.client_cpus, subprocess.DEVNULL)
            stack.callback(stragglers.kill)
            figures = self.paced()
            if not stragglers.is_running():
                raise Failure("the producer of stragglers ended early")
            return figures

    def jms(self) -> Figures:
        with self.fresh_destinations(3 + 20 * self.seconds):
            command = loads.jms_command(self.broker, self.row, self.addresses[1])
            self.record(command)
            return loads.jms(self.broker, command)

    def on_one_core(self) -> Figures:
        """Idle connections fill the other cores, so that the load's two stay on core 0."""
        assert isinstance(self.broker, Postino)
        cores = self.broker.cores()
        if cores < 2:
            raise Unsupported("it has one core")
        with ExitStack() as stack:
            address = ("127.0.0.1", self.broker.port)
            time.sleep(0.1)
            idle = [
                stack.enter_context(socket.create_connection(address)) for _ in range(6 * cores)
            ]
            time.sleep(0.1)
            for connection in idle[::cores]:
                connection.close()
            time.sleep(0.1)
            # postino closes a connection that has not logged in after 15 s.
            return self.timed(seconds=min(self.seconds, 10))

    def cold(self) -> Figures:
        """Fills a queue, stops the broker, empties the page cache of its files, and drains it."""
        broker = self.broker
        # A drain of under a second shows how fast the page cache can grow, and not the disk.
        seconds = 4 * self.seconds
        self.warm_up()
        with self.limit(seconds):
            self.declare()
            fill = ["--consumers", "0", "--window", "500", "--duration", f"{seconds:g}s"]
            messages = round(self.bench(*fill)["sent"])
        broker.stop()
        disk.evict(broker.directory)
        ready_seconds = broker.start()
        disk.evict(broker.directory)
        with self.limit(2 * seconds):
            pids = broker.tree.pids()
            read_before = disk.bytes_read_by(pids)
            figures = self.bench("--producers", "0", "--messages", str(messages), "--credit", "500")
            figures["read_bytes"] = disk.bytes_read_by(pids) - read_before
            broker.tidy()
        size = messages * self.row.number("--size", 0)
        figures |= {"backlog_bytes": size, "ready_seconds": ready_seconds}
        if isinstance(broker, Postino):
            probe_bytes = min(size, 1 << 30)
            figures["disk_rate"] = disk.read_bytes_per_second(broker.directory, probe_bytes)
        return figures

    def idle(self) -> Figures:
        self.broker.discard()
        ready_seconds = self.broker.start()
        time.sleep(self.seconds / 2)
        with Meter(self.broker.tree) as meter:
            time.sleep(self.seconds)
        start, end = meter.times[0], meter.times[-1]
        return {
            "ready_seconds": ready_seconds,
            "cpu_share": meter.cpu_seconds(start, end) / (end - start),
            "resident_bytes": meter.resident_bytes,
        }
