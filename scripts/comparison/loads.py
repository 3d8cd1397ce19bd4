"""Runs a load tool against a broker, and turns its output and the broker's costs into figures."""

import json
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass

from . import Failure, TimedOut
from .broker import Broker
from .peers import Artemis
from .processes import Meter, Tree
from .rows import Row

Figures = dict[str, float]
STALLED = re.compile(r": for \S+ the broker ")
PROGRESS = re.compile(r" *(\d+) s ")


@dataclass
class Output:
    lines: list[tuple[float, str]]
    """Each with the time at which it came."""
    meter: Meter

    def costs(self, start: float, end: float, messages: float) -> Figures:
        if not messages:
            raise Failure("no message came through")
        return {
            "cpu_us": self.meter.cpu_seconds(start, end) * 1e6 / messages,
            "resident_bytes": self.meter.resident_bytes,
            "anonymous_bytes": self.meter.anonymous_bytes,
        }


def run(broker: Broker, command: Sequence[str], env: dict[str, str] | None = None) -> Output:
    with Meter(broker.tree) as meter, (broker.setting.logs / "loads.log").open("a") as log:
        tool = Tree(command, broker.setting.client_cpus, subprocess.PIPE, env)
        lines: list[tuple[float, str]] = []
        try:
            lines.extend((time.monotonic(), line.rstrip()) for line in tool.process.stdout or ())
            status = tool.process.wait()
        finally:
            tool.kill()
            print(f"$ {' '.join(command)}", *(line for _, line in lines), sep="\n", file=log)
    if status != 0:
        reasons = (line for _, line in lines if line and not PROGRESS.match(line))
        reason = next(reasons, f"the load tool ended with status {status}")
        raise TimedOut(reason) if STALLED.search(reason) else Failure(reason)
    return Output(lines, meter)


def bench_command(broker: Broker, row: Row, options: Sequence[str]) -> list[str]:
    patience = ["--timeout", f"{(5 + row.setup_seconds) * broker.setting.patience:g}s"]
    tool = [str(broker.load_tool()), *broker.url_options(row), "--json", *patience]
    return [*tool, *row.options.split(), *options]


def bench(broker: Broker, row: Row, command: Sequence[str]) -> Figures:
    """With postino-bench or natsload. A topic's messages are counted as they are delivered."""
    output = run(broker, command)
    result = json.loads(output.lines[-1][1])
    messages = result["received"] if row.is_topic or not result["sent"] else result["sent"]
    # A line of progress tells when the load began. Without one, setup is charged too.
    start, end = output.meter.times[0], output.meter.times[-1]
    for moment, line in output.lines:
        if progress := PROGRESS.match(line):
            start = moment - int(progress[1])
            end = start + result["seconds"]
            break
    latencies = {f"{name}_us": value for name, value in (result["latency_us"] or {}).items()}
    return {
        **output.costs(start, end, messages),
        "rate": messages / result["seconds"],
        "sent": result["sent"],
        "seconds": result["seconds"],
        **latencies,
    }


def jms_command(broker: Broker, row: Row, address: str) -> list[str]:
    seconds = broker.setting.seconds
    # On two busy CPUs the client's JVM takes about 20 s to compile it.
    warm_up = max(1, round(seconds * (8 if row.is_bound else 16)))
    # Its duration includes the warm-up.
    duration = warm_up + max(5, round(seconds * 5))
    return [
        *(f"{Artemis.home()}/bin/artemis", "perf", "client", "--protocol", "AMQP"),
        *broker.url_options(row),
        *("--persistent", "--message-size", "256", *row.options.split()),
        *("--warmup", str(warm_up), "--duration", str(duration), address.replace("{n}", "0")),
    ]


def jms(broker: Broker, command: Sequence[str]) -> Figures:
    """With `artemis perf client`, which prints each second's counts. Its warm-up is left out, and
    so is the end, when the consumer has the CPUs to itself.
    """
    output = run(broker, command, {"JAVA_ARGS": "-XX:+UseParallelGC -Xms1g -Xmx1g"})
    seconds: list[tuple[float, int]] = []
    is_warm = False
    for moment, line in output.lines:
        is_warm = is_warm or bool(re.match(r"--- warmup\s+false", line))
        if is_warm and re.match(r"--- sent:\s*0 msg/sec", line):
            break
        if received := re.match(r"--- received:\s*(\d+) msg/sec", line):
            seconds = [*(seconds if is_warm else []), (moment, int(received[1]))]
    del seconds[-1:]
    if len(seconds) < 2 or not any(re.search(r"result:\s*success", it) for _, it in output.lines):
        raise Failure("artemis perf reported no success; see loads.log")
    (start, _), (end, _) = seconds[0], seconds[-1]
    messages = sum(count for _, count in seconds[1:])
    costs = output.costs(start, end, messages)
    return {**costs, "rate": messages / (end - start), "seconds": end - start}
