"""A postino process for one test: on loopback, on a free port, with a data directory of its own."""

import os
import random
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from . import CACHE, ROOT

START_SECONDS_MAX = 60
STOP_SECONDS_MAX = 30


class BrokerError(Exception):
    """The broker did not start, died, or did not stop cleanly."""


class Broker:
    """Keeps its port and its data across `kill` and `start`."""

    def __init__(self, directory: Path, log: Path, flags: Sequence[str], config: str) -> None:
        self.port = free_port()
        self.url = f"amqp://127.0.0.1:{self.port}"
        self.log = log
        self.config = directory / "postino.toml"
        self.config.write_text(config)
        self.command = [
            *(binary(), "serve", "--config", str(self.config)),
            *("--data-dir", str(directory / "data"), "--listen", f"127.0.0.1:{self.port}"),
            *("--admin-listen", "127.0.0.1:0", *flags),
        ]
        self.start()

    def start(self) -> None:
        """Returns once it listens or, with `--standby`, has found its data directory taken."""
        with self.log.open("a") as log:
            logged = log.tell()
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS_MAX
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            if b"standing by" in self.log.read_bytes()[logged:]:
                return
            time.sleep(0.02)
        self.kill()
        raise self.error("did not start")

    def reload(self, config: str) -> None:
        """Returns once `config` is in force."""
        self.config.write_text(config)
        logged = self.log.stat().st_size
        self.process.send_signal(signal.SIGHUP)
        self.wait_for_log("reloaded", logged)

    def tls_url(self) -> str:
        port = self.wait_for_log(r"listening on amqps://\S+:(\d+)\s")[1]
        return f"amqps://localhost:{port}"

    def admin_address(self) -> str:
        return self.wait_for_log(r"admin listening on http://(\S+)\s")[1]

    def wait_for_log(self, pattern: str, offset: int = 0) -> re.Match[str]:
        deadline = time.monotonic() + START_SECONDS_MAX
        while self.process.poll() is None and time.monotonic() < deadline:
            if found := re.search(pattern, self.log.read_bytes()[offset:].decode(errors="replace")):
                return found
            time.sleep(0.005)
        raise self.error(f"did not log {pattern!r}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        """Sends SIGTERM, and raises unless the broker was still running and then exits with 0."""
        if self.process.poll() is not None:
            raise self.error(f"died with status {self.process.returncode}")
        self.process.terminate()
        try:
            status = self.process.wait(STOP_SECONDS_MAX)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self.error("ignored SIGTERM") from None
        if status != 0:
            raise self.error(f"answered SIGTERM with status {status}")

    def error(self, what: str) -> BrokerError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-10:])
        return BrokerError(f"the broker {what}; {self.log} ends:\n{tail}")


@contextmanager
def serve(
    log: Path, flags: Sequence[str] = (), config: str = "", under: Path = CACHE
) -> Iterator[Broker]:
    under.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="broker-", dir=under) as directory:
        broker = Broker(Path(directory), log, flags, config)
        try:
            yield broker
            broker.stop()
        finally:
            broker.kill()


@cache
def binary() -> str:
    """$POSTINO_BIN, or else a fresh release build."""
    if given := os.environ.get("POSTINO_BIN"):
        return str(Path(given).resolve())
    subprocess.run(["cargo", "build", "--release", "--bins"], cwd=ROOT, check=True)
    return str(ROOT / "target" / "release" / "postino")


def bench_binary() -> str:
    """The postino-bench beside `binary`."""
    return str(Path(binary()).with_name("postino-bench"))


@cache
def password_hash(password: str) -> str:
    command = [binary(), "user", "hash"]
    return subprocess.check_output(command, input=f"{password}\n", text=True).strip()


def with_password(users: str) -> str:
    """Gives the password "sesame" to each user in `users` whose hash is written as HASH."""
    return users.replace('"HASH"', f'"{password_hash("sesame")}"')


def user_config(name: str, password: str) -> str:
    """A `[[user]]` that may send and receive everywhere."""
    rights = 'send = ["#"]\nreceive = ["#"]\n'
    return f'[[user]]\nname = "{name}"\npassword_hash = "{password_hash(password)}"\n{rights}'


def free_port() -> int:
    """Stays below the ephemeral range, where a client could take the port during a restart."""
    for port in random.sample(range(20000, 26000), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise BrokerError("found no free port on 127.0.0.1")
