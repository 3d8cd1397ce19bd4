"""Disk space and bad disks. Those that mount a file system of their own need root."""

import errno
import itertools
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.broker import Broker

from .trial import MIB, Trial, bench, disk, within
from .wire import HEARTBEAT, Connection, message, transfer

QUEUES = ["left", "right"]


def stragglers(trial: Trial) -> None:
    """One message left unconsumed per 8 MiB segment, through 4 GiB of traffic."""
    segments = trial.size(512)
    with trial.broker("--cores 1 --segment-size 8MiB") as broker:
        bodies, peak = [b"%01000d" % n for n in range(segments)], 0
        for body in bodies:
            client = Connection(broker.port)
            client.store("old", [message(body)])
            client.close()
            bench(broker, "-n 2048 --size 4KiB --window 500 --address busy")
            peak = max(peak, disk(broker))
        bound = 2 * sum(map(len, bodies)) + 8 * 8 * MIB
        within(30, lambda: disk(broker) <= bound)
        trial.show(f"peak over {segments * 8:,} MiB of traffic", f"{peak / MIB:.1f} MiB")
        trial.at_most("settled", disk(broker) / MIB, bound / MIB, "MiB")
        broker.kill()
        broker.start()
        found = take_all(broker, "old")
        trial.check("stragglers after kill -9", f"{len(found)}", "all, intact", found == bodies)


def full_disk(trial: Trial) -> None:
    """A 48 MiB tmpfs and ext4, filled to the last byte by the broker and by another file."""
    for kind, first in itertools.product(["tmpfs", "ext4"], ["the broker", "another file"]):
        print(f"  {kind}, filled first by {first}")
        with mounted(trial, kind) as top, trial.broker("--segment-size 1MiB", on=top) as broker:
            sent: dict[str, list[bytes]] = {queue: [] for queue in QUEUES}
            send_until_refused(broker, sent, 100_000 if first == "the broker" else 500)
            fill_up(top)
            reason = send_until_refused(broker, sent, 100_000)
            fill_up(top)
            count = sum(map(len, sent.values()))
            trial.check(f"  refused after {count:,}", reason, "the reason", "space" in reason)
            for stop in (broker.kill, broker.stop):
                stop()
                fill_up(top)
                broker.start()
            fill_up(top)
            found = {queue: take_all(broker, queue) for queue in QUEUES}
            figure = f"{sum(map(len, found.values())):,}"
            trial.check("  drained after two restarts", figure, "all, in order", found == sent)
            takes = all(takes_sends(broker, queue) for queue in [*QUEUES, "new"])
            trial.check("  takes sends again", str(takes), "True", takes)
            broker.kill()
            broker.start()
            left = sum(len(take_all(broker, queue)) for queue in [*QUEUES, "new"])
            trial.check("  messages after one more kill", str(left), "the 3 new ones", left == 3)


def stalled_disk(trial: Trial) -> None:
    """Heartbeats for a client with a timeout of 1 s, while the file system is frozen for 4 s."""
    for io in ["auto", "epoll"]:
        flags = f"--segment-size 1MiB --cores 1 --io {io}"
        with mounted(trial, "ext4") as top, trial.broker(flags, on=top) as broker:
            client = Connection(broker.port, idle_timeout_ms=1000)
            client.socket.settimeout(5)
            link = client.sender("q")
            client.send(link, [message(bytes(600_000))])
            subprocess.run(["fsfreeze", "--freeze", top], check=True)
            try:
                client.socket.sendall(transfer(link, 1, message(bytes(600_000))))
                client.unsettled += 1
                heard = [time.monotonic()]
                while heard[-1] < heard[0] + 4:
                    if client.read() == HEARTBEAT:
                        heard.append(time.monotonic())
            finally:
                subprocess.run(["fsfreeze", "--unfreeze", top], check=True)
            waited = client.unsettled == 1 and not client.send(link, [])
            trial.check(f"--io {io}: accepted only after the thaw", str(waited), "True", waited)
            silence = max(later - earlier for earlier, later in itertools.pairwise(heard))
            trial.at_most(f"--io {io}: longest silence", silence * 1000, 550, "ms")


@contextmanager
def mounted(trial: Trial, kind: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=trial.directory) as home:
        top, image = Path(home, "mount"), Path(home, "image")
        top.mkdir()
        if kind == "ext4":
            subprocess.run(["truncate", "--size=48M", image], check=True)
            subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image], check=True)
        source = ["-oloop", str(image)] if kind == "ext4" else ["-osize=48m", "tmpfs"]
        subprocess.run(["mount", "-t", kind, *source, top], check=True)
        try:
            yield top
        finally:
            # A killed process's ring can hold its files for a moment.
            subprocess.run(["umount", "--lazy", top], check=True)


def fill_up(top: Path) -> None:
    with (top / "ballast").open("ab", buffering=0) as ballast:
        for size in [MIB, 4096, 1]:
            try:
                while True:
                    ballast.write(bytes(size))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise


def send_until_refused(broker: Broker, sent: dict[str, list[bytes]], most: int) -> str:
    """Adds up to `most` messages to each queue in turn, and returns the last refusal."""
    client, reason = Connection(broker.port), ""
    links = {queue: client.sender(queue) for queue in sent}
    for _ in range(most):
        for queue, link in list(links.items()):
            body = b"%010000d" % len(sent[queue])
            if refusals := client.send(link, [message(body)]):
                reason = refusals[0]
                del links[queue]
            else:
                sent[queue].append(body)
    client.close()
    return reason


def takes_sends(broker: Broker, queue: str) -> bool:
    client = Connection(broker.port)
    link = client.sender(queue)
    return within(20, lambda: not client.send(link, [message(bytes(10_000))]))


def take_all(broker: Broker, queue: str) -> list[bytes]:
    client = Connection(broker.port)
    deliveries = client.drain(client.receiver(queue))
    client.accept(deliveries)
    client.close()
    return [delivery.body for delivery in deliveries]
