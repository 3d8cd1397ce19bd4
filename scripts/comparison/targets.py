"""postino's targets, each checked as a ratio of results. What was not measured never holds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from .charts import TIMES
from .results import AMQP_PEERS, PEERS, TITLES, Results
from .rows import HEADLINE, ROWS, Kind, Row

NOISE_WITHOUT_REPEATS = 0.1
LOADED = (Kind.TIMED, Kind.COUNTED)


@dataclass(frozen=True)
class Check:
    work: str
    goal: float
    measured: float | None
    is_ceiling: bool = False
    unit: str = TIMES

    @property
    def holds(self) -> bool | None:
        if self.measured is None:
            return None
        return self.measured <= self.goal if self.is_ceiling else self.measured >= self.goal


def ratio(ours: float | None, theirs: float | None) -> float | None:
    return ours / theirs if ours is not None and theirs else None


def checks(results: Results) -> Iterator[Check]:
    shared = [row for row in ROWS if not row.is_postino_only]
    for row in shared:
        if row.kind in LOADED and not row.is_bound:
            yield against(results, row, AMQP_PEERS, "rate", 10)
    for row in shared:
        if row.is_bound:
            yield against(results, row, PEERS, "rate", 1)
            yield against(results, row, PEERS, "cpu_us", 0.5)
        elif row.kind == Kind.JMS:
            yield against(results, row, ("artemis",), "rate", 2)
            yield against(results, row, ("artemis",), "cpu_us", 0.1)
    yield against(results, HEADLINE, ("nats",), "rate", 2)
    yield from latency(results)
    yield from alone(results)


def against(results: Results, row: Row, peers: tuple[str, ...], name: str, goal: float) -> Check:
    """Against whichever of the peers has the best such figure."""
    is_cost = name == "cpu_us"
    theirs = {it: figure for it in peers if (figure := results.figure(row.name, it, name))}
    best = (min if is_cost else max)(theirs, key=theirs.__getitem__, default="")
    work = f"{row.title}: {'CPU per message' if is_cost else 'rate'}"
    work += f" against {TITLES[best]}" if best else ", which no peer finished"
    measured = ratio(results.figure(row.name, "postino", name), theirs.get(best))
    return Check(work, goal, measured, is_cost)


def latency(results: Results) -> Iterator[Check]:
    peer, top = results.fastest(HEADLINE.name, PEERS) or ("", 0)
    theirs = results.figure("latency", peer, "p99.9_us")
    for row, when in (("latency", ""), ("latency-upkeep", ", during upkeep")):
        # Later repeats move the top rate a little.
        offered = (
            results.figure(*it, "offered_rate") for it in ((row, "postino"), ("latency", peer))
        )
        is_half = all(math.isclose(rate or 0, top / 2, rel_tol=0.2) for rate in offered)
        measured = ratio(results.figure(row, "postino", "p99.9_us"), theirs)
        work = f"p99.9 against {TITLES.get(peer, 'the best peer')} at half its top rate{when}"
        yield Check(work, 0.2, measured if is_half else None, is_ceiling=True)


def alone(results: Results) -> Iterator[Check]:
    def figure(row: str, name: str) -> float | None:
        return results.figure(row, "postino", name)

    rates = figure("selecting-10000", "rate"), figure("selecting-10", "rate")
    yield Check("10,000 selecting subscribers: rate against 10", 0.5, ratio(*rates))
    costs = figure("other-core", "cpu_us"), figure("same-core", "cpu_us")
    yield Check("Queue on another core: CPU per message against one core", 1.3, ratio(*costs), True)
    # Only what came from the disk during the drain was cold.
    cold = min(figure("cold-backlog", it) or 0 for it in ("backlog_bytes", "read_bytes"))
    drained = ratio(cold, figure("cold-backlog", "seconds"))
    share = ratio(drained, figure("cold-backlog", "disk_rate"))
    yield Check("Cold backlog: bytes a second against the disk's sequential read", 0.5, share)
    pairs = list(drivers(results))
    slower = sum(is_slower for _, _, is_slower in pairs) if pairs else None
    yield Check("Rows where io_uring is slower than epoll, beyond noise", 0, slower, True, "")
    busy = ratio(figure("idle", "cpu_share"), 0.01)
    yield Check("Idle: CPU", 1, busy, True, "%")
    yield Check("Idle: resident", 20, ratio(figure("idle", "resident_bytes"), 1e6), True, " MB")
    yield Check("Time to ready", 100, ratio(figure("idle", "ready_seconds"), 1e-3), True, " ms")


def drivers(results: Results) -> Iterator[tuple[Row, float, bool]]:
    """Each row's rate on io_uring over that on epoll, and whether it is slower beyond noise."""
    both = ("postino", "postino-epoll")
    for row in ROWS:
        speed = ratio(*(results.figure(row.name, it, "rate") for it in both))
        if speed and row.kind not in (Kind.PACED, Kind.UPKEEP, Kind.LOW_LATENCY):
            spreads = [spread for it in both if (spread := results.spread(row.name, it))]
            yield row, speed, speed * (1 + max(spreads, default=NOISE_WITHOUT_REPEATS)) < 1
