"""What idle things cost, and whether anything creeps up under a long mixed load."""

import resource
import time
from statistics import median
from typing import NamedTuple

from harness.broker import Broker

from .trial import MIB, Load, Trial, bench, descriptors, disk, memory
from .wire import Connection, message

ROUND_SECONDS = 30
MIXED_LOAD = [
    "--address work.{n} --destinations 20 --producers 4 --consumers 4 --ack each --rate 1000",
    "--address topic://news --consumers 5 --durable-subscribers --rate 200 --size 4KiB",
    "--address topic://users --consumers 50 --connections 2 --selector-per-consumer --rate 200",
    "--address ranked --priorities 10 --groups 100 --consumers 3 --non-persistent --rate 200",
    "--address paid.{n} --destinations 2 --transaction 10 --ack transaction --rate 200",
    "--address later --delay 500ms --rate 200",
    "--address asked --request-reply --rate 100",
]
BURST = "-n 4000 --size 64KiB --window 100 --non-persistent --address burst"


def idle_connections(trial: Trial) -> None:
    """10,000 idle connections, each with a session and a consumer that has had a message."""
    count = trial.size(10_000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for io in ["auto", "epoll"]:
        with trial.broker(f"--io {io}") as broker:
            bench(broker, f"-n {count} --address work --consumers 0")
            before, clients = memory(broker), []
            beaten = time.monotonic()
            for _ in range(count):
                clients.append(client := Connection(broker.port))
                client.grant(client.receiver("work"), 1)
                client.accept([client.receive()])
                if time.monotonic() > beaten + 15:
                    beaten = time.monotonic()
                    for other in clients:
                        other.heartbeat()
            each = (memory(broker) - before) / count / 1024
            connected = descriptors(broker) >= count
            trial.check(f"--io {io}: {count:,} still connected", str(connected), "True", connected)
            trial.at_most(f"--io {io}: memory", each, 32, "KiB each")
            for client in clients:
                client.socket.close()


def idle_queues(trial: Trial) -> None:
    """100,000 idle queues, each of which has carried a message."""
    count = trial.size(100_000)
    batch = min(count, 1000)
    with trial.broker() as broker:
        before = memory(broker)
        for first in range(0, count, batch):
            bench(broker, f"-n {batch} --destinations {batch} --address queue://idle.{first}.{{n}}")
        trial.at_most(f"{count:,} queues", (memory(broker) - before) / count / 1024, 4, "KiB each")
        killed = time.monotonic()
        broker.kill()
        broker.start()
        Connection(broker.port).close()
        trial.show("kill -9 to serving", f"{time.monotonic() - killed:.2f} s")
        trial.at_most("after that", (memory(broker) - before) / count / 1024, 4, "KiB each")


class Sample(NamedTuple):
    memory_mib: float
    descriptors: int
    disk_mib: float


def soak(trial: Trial) -> None:
    """A mixed load for 20 minutes under a 256 MiB memory limit."""
    rounds = max(4, trial.size(20 * 60 // ROUND_SECONDS))
    peaks = []
    with trial.broker("--memory-limit 256MiB --segment-size 8MiB") as broker:
        started = time.monotonic()
        for _ in range(rounds):
            peaks.append(peak := soak_round(broker))
            figures = "memory {:.1f} MiB, {} descriptors, disk {:.0f} MiB".format(*peak)
            trial.show(f"peak up to {time.monotonic() - started:4.0f} s", figures)
    trial.at_most("peak memory", max(peak.memory_mib for peak in peaks), 256, "MiB")
    quarter = rounds // 4
    for name, series in zip(Sample._fields, zip(*peaks, strict=True), strict=True):
        growth = median(series[-quarter:]) / median(series[quarter : 2 * quarter])
        trial.at_most(f"median {name}, last quarter over second", growth, 1.1, "times")


def soak_round(broker: Broker) -> Sample:
    """Steady loads, a backlog larger than memory that comes and goes, and clients that crash."""
    loads = [Load(broker, f"{options} --duration {ROUND_SECONDS - 1}s") for options in MIXED_LOAD]
    samples = []
    try:
        for role in ["--consumers 0", "--producers 0"]:
            loads.append(Load(broker, f"{BURST} {role}"))
            half_over = time.monotonic() + ROUND_SECONDS / 2
            while time.monotonic() < half_over or loads[-1].process.poll() is None:
                crash_holding_messages(broker)
                samples.append(
                    Sample(memory(broker) / MIB, descriptors(broker), disk(broker) / MIB)
                )
                time.sleep(0.5)
        for load in loads:
            load.result()
    finally:
        for load in loads:
            load.process.kill()
    return highest(samples)


def crash_holding_messages(broker: Broker) -> None:
    client = Connection(broker.port)
    client.store("brief", [message(bytes(1000), ttl_ms=2000)] * 10)
    client.drain(client.receiver("brief"))
    client.receiver("topic://brief", selector=f"n = {time.time_ns()}")
    client.socket.close()


def highest(samples: list[Sample]) -> Sample:
    return Sample(*map(max, zip(*samples, strict=True)))
