"""Deep backlogs: finding messages in them, what they cost, and restarting with them."""

import statistics
import time

from harness.broker import Broker

from .trial import MIB, Load, Trial, bench, disk, memory, within
from .wire import Connection, message

HEAP_BYTES_PER_MESSAGE = 16


def deep_selector(trial: Trial) -> None:
    """One match behind 5M messages, while another queue on that core keeps flowing."""
    count = trial.size(5_000_000)
    with trial.broker("--cores 1") as broker:
        bench(broker, f"-n {count} --address deep --consumers 0 --property kind=hay")
        for kind, selector in [("needle", "kind LIKE 'need%'"), ("pin", "kind = 'pin'")]:
            bench(broker, f"-n 1 --address deep --consumers 0 --property kind={kind}")
            other = Load(broker, "--address other --rate 10000 --duration 3s")
            time.sleep(0.5)
            client, started = Connection(broker.port), time.monotonic()
            client.grant(client.receiver("deep", selector), 1)
            found = client.receive()
            seconds = time.monotonic() - started
            client.accept([found])
            client.close()
            matches = kind.encode() in found.message
            target = "the match, within 2 s"
            trial.check(
                f"{selector} behind {count:,}", f"{seconds:.2f} s", target, matches and seconds <= 2
            )
            latency = other.result()["latency_us"]
            trial.show("the other queue's p99", f"{latency['p99'] / 1000:.2f} ms")
            trial.at_most("its longest wait", latency["max"] / 1000, 100, "ms")


def correlation(trial: Trial) -> None:
    """Receives by JMSCorrelationID at depth 1M against depth 10."""
    medians = []
    with trial.broker("--cores 1") as broker:
        client = Connection(broker.port)
        for queue, depth in [("shallow", 10), ("deep", trial.size(1_000_000))]:
            abandoned = (message(bytes(256), correlation_id=f"old-{n}") for n in range(depth))
            client.store(queue, abandoned)
            replies = client.sender(queue)
            times = [receive_reply(client, replies, queue, f"new-{n}") for n in range(2000)]
            medians.append(statistics.median(times))
            figures = f"median {medians[-1]:.3f}, mean {statistics.mean(times):.3f}"
            trial.show(f"ms per receive at depth {depth:,}", f"{figures}, first {times[0]:.1f}")
        trial.at_most("ratio of the medians", medians[1] / medians[0], 2, "times")


def receive_reply(client: Connection, replies: int, queue: str, key: str) -> float:
    """The milliseconds from attaching with a selector to having the reply."""
    client.send(replies, [message(key.encode(), correlation_id=key)])
    started = time.monotonic()
    link = client.receiver(queue, f"JMSCorrelationID = '{key}'")
    client.grant(link, 1)
    reply = client.receive()
    seconds = time.monotonic() - started
    assert reply.body == key.encode(), reply
    client.accept([reply])
    client.detach(link)
    return seconds * 1000


def backlog_queue(trial: Trial) -> None:
    """Memory per message, and kill -9 to first delivery, with 10M x 256 B on a queue."""
    backlog(trial, "queue://deep", trial.size(10_000_000), 256)


def backlog_subscriber(trial: Trial) -> None:
    """The same for an offline durable subscriber."""
    backlog(trial, "topic://deep", trial.size(10_000_000), 256, subscription="away")


def backlog_small(trial: Trial) -> None:
    """The same with 100M x 16 B on a queue."""
    backlog(trial, "queue://deep", trial.size(100_000_000), 16)


def backlog_mixed(trial: Trial) -> None:
    """The same with 10M x 256 B in turn over 100 queues and 10 priorities."""
    load = "--destinations 100 --priorities 10"
    backlog(trial, "queue://deep.{n}", trial.size(10_000_000), 256, load=load)


def backlog(
    trial: Trial, address: str, count: int, size: int, subscription: str = "", load: str = ""
) -> None:
    first = address.format(n=0)
    with trial.broker() as broker:
        client = Connection(broker.port, "app")
        client.receiver(first, subscription=subscription)
        client.close()
        empty = memory(broker)
        bench(broker, f"-n {count} --size {size} --address {address} --consumers 0 {load}")
        filled = memory(broker)
        trial.show(f"{count:,} x {size} B", f"{disk(broker) / MIB:,.0f} MiB of disk")
        killed = time.monotonic()
        broker.kill()
        broker.start()
        client = Connection(broker.port, "app")
        client.grant(client.receiver(first, subscription=subscription), 1)
        client.receive()
        trial.at_most("kill -9 to first delivery", time.monotonic() - killed, 1, "s")
        for when, used in [("filled", filled), ("restarted", memory(broker))]:
            what = f"memory when {when} ({used / MIB:.1f} MiB, from {empty / MIB:.1f} MiB)"
            trial.at_most(what, (used - empty) / count, HEAP_BYTES_PER_MESSAGE, "B per message")


def requeue(trial: Trial) -> None:
    """A consumer is lost with 1M messages unacknowledged, under a 64 MiB memory limit."""
    count = trial.size(1_000_000)
    with trial.broker("--memory-limit 64MiB") as broker:
        bench(broker, f"-n {count} --address window --consumers 0 --priorities 10")
        client = Connection(broker.port)
        held = len(client.drain(client.receiver("window")))
        trial.check("held", f"{held:,}", "all", held == count)
        peak = memory(broker)
        client.socket.close()
        drain = Load(broker, f"-n {count} --address window --producers 0")
        peak = max(peak, peak_memory(broker, drain))
        trial.show("delivered again, in order", f"{drain.result()['received']:,}")
        trial.at_most("peak memory", peak / MIB, 64, "MiB")


def spill(trial: Trial) -> None:
    """A non-persistent backlog of 2 GB under a 64 MiB memory limit."""
    options = f"-n {trial.size(2_000_000)} --size 1000 --address spill --non-persistent"
    with trial.broker("--memory-limit 64MiB") as broker:
        for what, role in [("filling", "--consumers 0"), ("draining", "--producers 0")]:
            load = Load(broker, f"{options} {role}")
            trial.at_most(f"peak memory while {what}", peak_memory(broker, load) / MIB, 64, "MiB")
            load.result()


def peak_memory(broker: Broker, load: Load) -> int:
    samples = []

    def sample() -> bool:
        samples.append(memory(broker))
        return load.process.poll() is not None

    within(600, sample)
    return max(samples)
