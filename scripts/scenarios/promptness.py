"""Whether things happen on time: timers among millions, and subscribers beside a suspended one."""

import random
import time

from .trial import MIB, Trial, bench, memory
from .wire import WINDOW, Connection, message

HOUR_MS = 3_600_000
YEAR_MS = 365 * 24 * HOUR_MS
PROBES = 1000


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def delays(trial: Trial) -> None:
    """2M delivery times spread over a year, and 1,000 that fall due just after a kill -9."""
    count, times = trial.size(2_000_000), random.Random(1)
    with trial.broker() as broker:
        client, before = Connection(broker.port), memory(broker)
        distant = (now_ms() + times.randrange(HOUR_MS, YEAR_MS) for _ in range(count))
        client.store("later", (message(b"%d" % due, due_ms=due) for due in distant))
        trial.show(f"memory for {count:,}", f"{(memory(broker) - before) / count:.0f} B each")
        near = [now_ms() + 5000 + times.randrange(2000) for _ in range(PROBES)]
        client.store("later", (message(b"%d" % due, due_ms=due) for due in near))
        killed = time.monotonic()
        broker.kill()
        broker.start()
        client = Connection(broker.port)
        client.grant(link := client.receiver("later"), PROBES)
        trial.show("kill -9 to serving", f"{time.monotonic() - killed:.2f} s")
        arrivals = [(int(client.receive().body), now_ms()) for _ in range(PROBES)]
        late = [arrived - due for due, arrived in arrivals]
        trial.check("earliest", f"{min(late)} ms late", "not early", min(late) >= 0)
        trial.at_most("latest", max(late), 1000, "ms late")
        trial.at_most("distant ones delivered", len(client.drain(link)), 0, "messages")
        trial.show("memory after the restart", f"{memory(broker) / MIB:.0f} MiB")


def expiry(trial: Trial) -> None:
    """A short TTL in the middle of 1M long ones, with no consumer."""
    half = [message(bytes(256), ttl_ms=HOUR_MS)] * trial.size(500_000)
    with trial.broker(config='[[queue]]\nname = "offers"\nexpiry_queue = "expired"') as broker:
        client = Connection(broker.port)
        client.store("offers", half)
        due = now_ms() + 20_000
        client.store("offers", [message(b"short", ttl_ms=20_000)])
        client.store("offers", half)
        client.grant(client.receiver("expired"), 1)
        client.heartbeat()
        body, late = client.receive().body, now_ms() - due
        holds = body == b"short" and 0 <= late <= 1000
        trial.check("reached the expiry queue", f"{late} ms late", "0 to 1,000", holds)


def suspended(trial: Trial) -> None:
    """The rate and latency of two subscribers, without and with a suspended third."""
    figures = []
    for has_third in [False, True]:
        with trial.broker() as broker:
            third = Connection(broker.port)
            if has_third:
                third.grant(third.receiver("topic://feed"), WINDOW // 2)
            load = "--address topic://feed --consumers 2"
            rate = bench(broker, f"{load} -n {trial.size(3_000_000)}")["messages_per_second"]
            third.heartbeat()
            paced = bench(broker, f"{load} -n {trial.size(250_000)} --rate 50000")
            figures.append((rate, p99 := paced["latency_us"]["p99"] / 1000))
            what = "with it" if has_third else "without it"
            trial.show(what, f"{rate:,} messages/s flat out, p99 {p99:.2f} ms at 50,000/s")
            third.socket.close()
    (rate, p99), (rate_beside, p99_beside) = figures
    trial.at_most("rate lost", 100 * (1 - rate_beside / rate), 20, "%")
    trial.at_most("p99", p99_beside, 2 * p99 + 1, "ms")
