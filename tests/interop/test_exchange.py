"""Qpid JMS, Proton and rhea exchange messages with each other, from 0 bytes to 64 MiB.

Each client has a peer program with two commands:

    send    (QUEUE DIRECTORY)...   sends each file in name order, a .txt as text, then "end"
    receive (QUEUE DIRECTORY)...   writes the files back, and prints `name text|bytes size`

The name travels as the subject, and the size as an application property.
"""

import random
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.java import JAVA

HERE = Path(__file__).parent
PEERS = {
    "jms": [*JAVA, "Peer"],
    "proton": [sys.executable, str(HERE / "proton_peer.py")],
    "rhea": ["node", str(HERE / "rhea" / "peer.js")],
}
# Around the one-byte length encoding, and past each client's frame size.
SIZES = [0, 1, 255, 256, 32 << 10, (64 << 10) + 1, (1 << 20) + 1]
# Each client sends one message of 64 MiB, and receives one.
LARGEST_GOES_TO = {"jms": "proton", "proton": "rhea", "rhea": "jms"}
RUN = uuid.uuid4()


def run_peer(client: str, *arguments: str | Path) -> list[str]:
    command = [*PEERS[client], *arguments]
    return subprocess.check_output(command, text=True, timeout=240).splitlines()


@pytest.fixture(scope="module")
def sent(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """Has every client send to every client, and yields the files: SENDER/RECEIVER/NAME."""
    root = tmp_path_factory.mktemp("sent")
    noise = random.Random(1)
    for sender in PEERS:
        pairs: list[str | Path] = []
        for receiver in PEERS:
            directory = root / sender / receiver
            directory.mkdir(parents=True)
            for size in SIZES + [64 << 20] * (LARGEST_GOES_TO[sender] == receiver):
                (directory / f"{size:09}.bin").write_bytes(noise.randbytes(size))
            for repeats in (0, 1, 10_000):
                (directory / f"{repeats:09}.txt").write_bytes("città 東京 📮".encode() * repeats)
            pairs += [f"{RUN}-{sender}-{receiver}", directory]
        run_peer(sender, "send", *pairs)
    yield root
    shutil.rmtree(root)


@pytest.mark.parametrize("receiver", PEERS)
def test_client_receives_what_every_client_sent(sent: Path, receiver: str) -> None:
    received = sent / "received" / receiver
    pairs: list[str | Path] = []
    for sender in PEERS:
        (received / sender).mkdir(parents=True)
        pairs += [f"{RUN}-{sender}-{receiver}", received / sender]
    lines = run_peer(receiver, "receive", *pairs)

    files = [
        (sender, file) for sender in PEERS for file in sorted((sent / sender / receiver).iterdir())
    ]
    kinds = {".txt": "text", ".bin": "bytes"}
    assert lines == [f"{file.name} {kinds[file.suffix]} {file.stat().st_size}" for _, file in files]
    changed = [
        f"{file.name} from {sender}"
        for sender, file in files
        if (received / sender / file.name).read_bytes() != file.read_bytes()
    ]
    assert changed == []
