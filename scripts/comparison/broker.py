"""What the comparison needs of a broker, and postino as the first of them.

A broker runs only while it is measured: between its turns it is stopped with SIGSTOP.
"""

import shutil
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from harness.broker import bench_binary, binary, free_port

from . import Failure, TimedOut
from .processes import SAMPLE_SECONDS, Meter, Tree
from .rows import Kind, Need, Row

START_SECONDS_MAX = 40
SASL_HEADER = b"AMQP\x03\x01\x00\x00"


@dataclass(frozen=True)
class Setting:
    """What all brokers and loads of a run share."""

    directory: Path
    logs: Path
    broker_cpus: str
    client_cpus: str
    seconds: float
    patience: float
    """Multiplies every time limit."""

    @cached_property
    def tls(self) -> Path:
        """A directory with ca.pem, and broker.pem, .key and .p12 for 127.0.0.1."""
        directory = self.directory / "tls"
        directory.mkdir()
        new = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        for command in (
            f"{new} -subj /CN=authority -keyout ca.key -out ca.pem",
            f"{new} -subj /CN=broker -keyout broker.key -out broker.pem -CA ca.pem -CAkey ca.key"
            " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
            "pkcs12 -export -in broker.pem -inkey broker.key -out broker.p12 -passout pass:broker",
        ):
            openssl = ["openssl", *command.split()]
            subprocess.run(openssl, cwd=directory, check=True, capture_output=True)
        return directory


class Broker(ABC):
    name: ClassVar[str]
    lacks: ClassVar[Mapping[Need, str]] = {}
    """Why it cannot run the rows with each need."""
    warm_up: ClassVar[Sequence[str]] = ("256B",)
    """The rows to run unmeasured after a start."""
    rehearses: ClassVar[bool] = False
    """Whether it also runs each row once unmeasured, for its compiler's sake."""
    scheme, tls_scheme = "amqp", "amqps"

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.directory = setting.directory / self.name
        self.log = setting.logs / f"{self.name}.log"
        self.trees: list[Tree] = []
        self.is_warm = False
        self.port = self.tls_port = 0

    @abstractmethod
    def install(self) -> str:
        """Installs it unless that is done, and returns its version."""

    @abstractmethod
    def launch(self) -> None:
        """Writes its configuration and spawns it."""

    def takes_part_in(self, row: Row) -> bool:
        return not row.is_postino_only

    def load_tool(self) -> Path:
        return Path(bench_binary())

    def declare(self, row: Row, name: str) -> list[str]:
        """Makes the row's destinations if it must, and returns the load's options for them."""
        if row.need == Need.ROUTES:
            sources = ["--from", "queue://route.u0", "--from", "queue://route.u1"]
            return ["--address", "queue://route.in", *sources]
        address = f"{'topic' if row.is_topic else 'queue'}://{name}.{row.suffix}"
        replies = ["--reply-address", f"queue://{name}.reply"] * ("--request-reply" in row.options)
        return ["--address", address, *replies]

    def tidy(self) -> None:  # noqa: B027
        """Deletes what `declare` made, if that would cost anything later."""

    def url_options(self, row: Row) -> list[str]:
        if row.need != Need.TLS:
            return ["--url", f"{self.scheme}://127.0.0.1:{self.port}"]
        authority = ["--ca-file", str(self.setting.tls / "ca.pem")]
        return ["--url", f"{self.tls_scheme}://127.0.0.1:{self.tls_port}", *authority]

    @property
    def tree(self) -> Tree:
        """The broker itself, which is spawned after any helper."""
        return self.trees[-1]

    def spawn(self, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        with self.log.open("a") as log:
            self.trees.append(Tree(command, self.setting.broker_cpus, log, env))

    def start(self) -> float:
        """Starts it on the data that it has, and returns how long it took to answer."""
        self.directory.mkdir(exist_ok=True)
        self.port, self.tls_port = self.port or free_port(), self.tls_port or free_port()
        _ = self.setting.tls
        started = time.monotonic()
        self.launch()
        while not self.answers():
            waited = time.monotonic() - started
            if not self.tree.is_running():
                raise Failure(f"it did not start; see {self.log.name}")
            if waited > START_SECONDS_MAX * self.setting.patience:
                raise TimedOut(f"it did not start in {waited:.0f} s")
            time.sleep(0.001 + waited / 100)
        seconds = time.monotonic() - started
        if exposed := [port for tree in self.trees for port in tree.ports_beyond_loopback()]:
            self.kill()
            raise Failure(f"it listens beyond loopback, on ports {exposed}")
        return seconds

    def answers(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1) as probe:
            probe.sendall(SASL_HEADER)
            return bool(probe.recv(1))
        return False

    def is_running(self) -> bool:
        return bool(self.trees) and self.tree.is_running()

    def signal(self, number: signal.Signals) -> None:
        for tree in self.trees:
            tree.signal(number)

    def settle(self, seconds_max: float) -> None:
        """Lets it finish compiling and cleaning up, so that its next row does not pay for that."""
        meter, deadline = Meter(self.tree), time.monotonic() + seconds_max
        meter.sample()
        while time.monotonic() < deadline:
            time.sleep(SAMPLE_SECONDS)
            meter.sample()
            if meter.cpu[-1] - meter.cpu[-2] < SAMPLE_SECONDS / 5:
                return

    def stop(self) -> None:
        """Lets it shut down, and keeps its data."""
        self.tree.process.terminate()
        try:
            self.tree.process.wait(START_SECONDS_MAX * self.setting.patience)
        except subprocess.TimeoutExpired as expired:
            raise TimedOut(f"it did not stop in {expired.timeout:.0f} s") from None
        self.kill()

    def kill(self) -> None:
        while self.trees:
            self.trees.pop().kill()

    def discard(self) -> None:
        self.kill()
        self.is_warm = False
        self.port = self.tls_port = 0
        shutil.rmtree(self.directory, ignore_errors=True)


class Postino(Broker):
    name = "postino"
    io = "uring"
    flags: Sequence[str] = ()

    def install(self) -> str:
        return subprocess.check_output([binary(), "--version"], text=True).split()[-1]

    def takes_part_in(self, row: Row) -> bool:
        return True

    def launch(self) -> None:
        tls, config = self.setting.tls, self.directory / "postino.toml"
        rules = ", ".join(f"{{ when = \"user = 'u{n}'\", to = 'route.u{n}' }}" for n in (0, 1))
        pins = (f"{{ name = '*.core.{n}', core = {n % self.cores()} }}" for n in (0, 1))
        config.write_text(
            f"queue = [{', '.join(pins)}]\n"
            f"route = [{{ from = 'route.in', rules = [{rules}] }}]\n"
            f"[tls]\nlisten = '127.0.0.1:{self.tls_port}'\n"
            f"certificate = '{tls}/broker.pem'\nkey = '{tls}/broker.key'\n"
        )
        listen = ["--listen", f"127.0.0.1:{self.port}", "--admin-listen", "127.0.0.1:0"]
        files = ["--config", str(config), "--data-dir", str(self.directory / "data")]
        self.spawn([binary(), "serve", *files, *listen, "--io", self.io, *self.flags])

    def cores(self) -> int:
        spans = (part.split("-") for part in self.setting.broker_cpus.split(","))
        return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


class PostinoOnEpoll(Postino):
    name = "postino-epoll"
    io = "epoll"

    def takes_part_in(self, row: Row) -> bool:
        return row.kind != Kind.JMS
