"""The results as Markdown. Losses are bold, and every gap in a table has its reason listed."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from . import targets
from .charts import TIMES, short
from .results import OK, PEERS, TITLES, Results
from .rows import ROWS, Kind, Row
from .targets import Check, ratio

BROKERS = ("postino", *PEERS)
SHARED = [row for row in ROWS if not row.is_postino_only]
FLAT_OUT = [row for row in SHARED if row.kind not in (Kind.IDLE, Kind.PACED)]
Show = Callable[[float], str]


def render(results: Results, images: Sequence[tuple[str, Path]]) -> str:
    sections = {
        "Setup": setup(results),
        "Messages a second": rates(results, images),
        "Broker CPU per message": cpu(results),
        "Latency": latency(results),
        "Memory, start and idling": memory(results),
        "Cold backlog": cold(results),
        "io_uring beside epoll": drivers(results),
        "Targets": goals(results),
        "Gaps": gaps(results),
        "Each row's load": commands(results),
    }
    return "\n\n".join("\n\n".join([f"## {title}", *parts]) for title, parts in sections.items())


def table(head: Sequence[str], lines: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(head) - text_columns)
    return "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *lines))


def plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))


def whole(value: float) -> str:
    return f"{value:,.0f}"


def scaled(unit: float) -> Show:
    return lambda value: short(value / unit)


def cell(results: Results, row: str, broker: str, name: str, show: Show) -> str:
    result = results.typical(row, broker)
    if result and result.status != OK:
        return "n/a" if result.status == "unsupported" else plain(result.status)
    return show(result.figures[name]) if result and name in result.figures else ""


def times(value: float | None, is_loss: bool) -> str:
    bold = "**" * is_loss
    return "" if value is None else f"{bold}{short(value)}{TIMES}{bold}"


def measured(results: Results, rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if any(results.typical(row.name, it) for it in TITLES)]


def setup(results: Results) -> Iterator[str]:
    versions = {name: it for run in results.runs for name, it in run.versions.items()}
    listed = ", ".join(f"{TITLES[name]} {versions[name]}" for name in BROKERS if name in versions)
    for run in results.runs[-1:]:
        yield f"{plain(listed)}, on {run.date}. {plain(run.hardware)}. {run.cpus}."
    yield "\n".join(["```sh", *dict.fromkeys(run.command for run in results.runs), "```"])
    repeats = max(len(it) for it in results.repeats.values())
    yield (
        "Unless a row says otherwise, one producer sends persistent messages of 256 B through one"
        " queue to one consumer, with 5,000 in flight. Every broker syncs a persistent message"
        " before it confirms it. A topic's messages are counted as they are delivered. Artemis is"
        " warmed up, and rehearses most rows, but may still be compiling; where it waits for"
        " each sync, it is shown with the better of two journal timeouts. RabbitMQ has quorum"
        " queues, with two levels of priority, or without persistence classic queues and streams."
        " NATS syncs each message by itself, so it gets at most 200 in flight; its transactions"
        " are atomic batches, and its plain topics and requests are core NATS. "
        + (
            f"A figure is the median of up to {repeats} runs."
            if repeats > 1
            else "Each row ran once."
        )
    )


def beside_peers(results: Results, name: str, show: Show, is_cost: bool) -> str:
    lines = []
    for row in measured(results, FLAT_OUT):
        theirs = [figure for it in PEERS if (figure := results.figure(row.name, it, name))]
        best = (min if is_cost else max)(theirs, default=None)
        share = ratio(results.figure(row.name, "postino", name), best)
        cells = (cell(results, row.name, it, name, show) for it in BROKERS)
        lines.append([row.title, *cells, times(share, ((share or 1) > 1) == is_cost)])
    return table(["Work", *(TITLES[it] for it in BROKERS), "postino ÷ best peer"], lines)


def rates(results: Results, images: Sequence[tuple[str, Path]]) -> Iterator[str]:
    yield from (f"![{title}]({path.name})" for title, path in images)
    yield "Losses are bold."
    yield beside_peers(results, "rate", whole, is_cost=False)


def cpu(results: Results) -> Iterator[str]:
    yield (
        "In µs, user and system, over all of the broker's threads and child processes. The kernel's"
        " own threads, such as the filesystem's journal, are not counted for any broker."
    )
    yield beside_peers(results, "cpu_us", short, is_cost=True)


def by_broker(
    results: Results, lines: Sequence[tuple[str, str, str]], columns: dict[str, tuple[str, Show]]
) -> str:
    """Each line is a title, a row and a broker; each column a figure and how to show it."""
    cells = (
        [title, *(cell(results, row, broker, *column) for column in columns.values())]
        for title, row, broker in lines
        if results.typical(row, broker)
    )
    return table(["Broker", *columns], cells)


def each(row: str) -> list[tuple[str, str, str]]:
    return [(title, row, broker) for broker, title in TITLES.items()]


def latency(results: Results) -> Iterator[str]:
    yield (
        "From the time at which a persistent message was due to be sent until its delivery. During"
        " upkeep postino has 1 MiB segments and an unread trickle of messages, so its log keeps"
        " rotating, taking checkpoints and compacting."
    )
    lines = each("latency")
    lines.insert(1, ("postino during upkeep", "latency-upkeep", "postino"))
    lines.insert(2, ("postino with `--low-latency`", "latency-low", "postino"))
    columns: dict[str, tuple[str, Show]] = {
        "Offered/s": ("offered_rate", whole),
        "Carried/s": ("rate", whole),
        **{f"{name} ms": (f"{name}_us", scaled(1e3)) for name in ("p50", "p99", "p99.9")},
    }
    yield by_broker(results, lines, columns)


def memory(results: Results) -> Iterator[str]:
    yield "Just after a first start, which for Artemis includes creating its instance:"
    columns = {
        "Ready in ms": ("ready_seconds", scaled(1e-3)),
        "Idle CPU %": ("cpu_share", scaled(0.01)),
        "Resident MB": ("resident_bytes", scaled(1e6)),
    }
    yield by_broker(results, each("idle"), columns)
    yield (
        "Peak resident MB under load, and in brackets the part that is not mapped files. A broker"
        " may still hold memory from earlier rows, and Artemis has a fixed heap of 4 GiB."
    )

    def both(row: str, broker: str) -> str:
        names = ("resident_bytes", "anonymous_bytes")
        resident, anonymous = (cell(results, row, broker, it, scaled(1e6)) for it in names)
        return f"{resident} ({anonymous})" if resident[:1].isdigit() else resident

    chosen = ("256B", "producers-1000", "1MiB", "fan-out-1000", "queues-10000")
    rows = [row for row in measured(results, SHARED) if row.name in chosen]
    lines = ([row.title, *(both(row.name, it) for it in BROKERS)] for row in rows)
    yield table(["Work", *(TITLES[it] for it in BROKERS)], lines)


def cold(results: Results) -> Iterator[str]:
    yield (
        "Each broker is filled for the same time, stopped, evicted from the page cache, started,"
        " evicted again and drained. What it did not read during the drain, it had kept from"
        " its start. No broker is warmed up again."
    )
    columns = {
        "Backlog MB": ("backlog_bytes", scaled(1e6)),
        "Ready in s": ("ready_seconds", short),
        "Drained in s": ("seconds", short),
        "MB read meanwhile": ("read_bytes", scaled(1e6)),
        "Disk's MB/s": ("disk_rate", scaled(1e6)),
    }
    yield by_broker(results, each("cold-backlog"), columns)


def drivers(results: Results) -> Iterator[str]:
    yield (
        "Bold is slower beyond noise: the spread of the row's repeats or, if it ran once,"
        f" {targets.NOISE_WITHOUT_REPEATS:.0%}."
    )
    both = ("postino", "postino-epoll")
    lines = (
        [
            row.title,
            *(cell(results, row.name, it, "rate", whole) for it in both),
            times(speed, is_slower),
            *(cell(results, row.name, it, "cpu_us", short) for it in both),
        ]
        for row, speed, is_slower in targets.drivers(results)
    )
    yield table(["Work", "io_uring/s", "epoll/s", "Ratio", "io_uring µs", "epoll µs"], lines)


def goals(results: Results) -> Iterator[str]:
    checks = list(targets.checks(results))
    held, missed, unknown = ([it.holds for it in checks].count(v) for v in (True, False, None))
    yield f"{held} hold, {missed} do not, and {unknown} could not be measured."

    def line(check: Check) -> list[str]:
        goal = f"{'≤' if check.is_ceiling else '≥'} {check.goal:g}{check.unit}"
        value = "" if check.measured is None else f"{short(check.measured)}{check.unit}"
        return [check.work, goal, value, {True: "yes", False: "**no**", None: ""}[check.holds]]

    yield table(["Work", "Target", "Measured", "Holds"], map(line, checks))


def gaps(results: Results) -> Iterator[str]:
    titles = {row.name: row.title for row in ROWS}
    rows: dict[tuple[str, str], dict[str, None]] = {}
    for (row, broker), repeats in results.repeats.items():
        for result in repeats.values():
            if result.status != OK:
                key = TITLES.get(broker, broker), f"{result.status}: {result.reason}"
                rows.setdefault(key, {})[titles.get(row, row)] = None
    lines = [[it, "; ".join(rows[it, why]), plain(why)] for it, why in sorted(rows)]
    yield table(["Broker", "Work", "Why"], lines, text_columns=3) if lines else "None."


def commands(results: Results) -> Iterator[str]:
    yield "As run against postino. `scripts/compare run --rows NAME` repeats one."
    lines = []
    for row in ROWS:
        if (result := results.typical(row.name, "postino")) and result.command:
            command = re.sub(r" --(url|timeout|ca-file) \S+| --json", "", result.command)
            lines.append([row.name, f"`{command}`"])
    yield table(["Name", "Command"], lines, text_columns=2)
