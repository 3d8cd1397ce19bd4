"""The results file: one JSON object a line, either a run's circumstances or one measurement."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

OK = "ok"
PEERS = ("artemis", "rabbitmq", "nats")
AMQP_PEERS = PEERS[:2]
TITLES = {
    "postino": "postino",
    "postino-epoll": "postino on epoll",
    "artemis": "Artemis",
    "rabbitmq": "RabbitMQ",
    "nats": "NATS",
}


@dataclass
class Run:
    command: str
    date: str
    hardware: str
    cpus: str
    versions: dict[str, str]


@dataclass
class Result:
    row: str
    broker: str
    repeat: int
    status: str = OK
    reason: str = ""
    command: str = ""
    wall_seconds: float = 0
    figures: dict[str, float] = field(default_factory=dict)


class Results:
    """A first repeat replaces all that the file had for its row and broker."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.runs: list[Run] = []
        self.repeats: dict[tuple[str, str], dict[int, Result]] = {}
        lines = path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    fields = json.loads(line)
                    self.note(Result(**fields) if "row" in fields else Run(**fields))
            except (ValueError, TypeError) as error:
                raise SystemExit(f"{path}, line {number}: not a result: {error}") from None

    def note(self, entry: Run | Result) -> None:
        if isinstance(entry, Run):
            self.runs.append(entry)
            return
        repeats = self.repeats.setdefault((entry.row, entry.broker), {})
        if entry.repeat == 1:
            repeats.clear()
        repeats[entry.repeat] = entry

    def append(self, entry: Run | Result) -> None:
        self.note(entry)
        with self.path.open("a") as file:
            file.write(json.dumps(asdict(entry)) + "\n")

    def all(self, row: str, broker: str) -> list[Result]:
        return list(self.repeats.get((row, broker), {}).values())

    def typical(self, row: str, broker: str) -> Result | None:
        """The median repeat, in the better of Artemis's tunings; a failure only if all failed."""
        medians = []
        for name in (broker, "artemis-unbuffered") if broker == "artemis" else (broker,):
            good = sorted((it for it in self.all(row, name) if it.status == OK), key=merit)
            medians += good[(len(good) - 1) // 2 :][:1]
        return max(medians, key=merit, default=next(iter(self.all(row, broker)), None))

    def figure(self, row: str, broker: str, name: str) -> float | None:
        result = self.typical(row, broker)
        return result.figures.get(name) if result else None

    def fastest(self, row: str, brokers: tuple[str, ...]) -> tuple[str, float] | None:
        rates = [(it, rate) for it in brokers if (rate := self.figure(row, it, "rate"))]
        return max(rates, key=lambda pair: pair[1], default=None)

    def spread(self, row: str, broker: str) -> float | None:
        """How far the fastest repeat is above the slowest, as a fraction."""
        rates = [rate for it in self.all(row, broker) if (rate := it.figures.get("rate"))]
        return max(rates) / min(rates) - 1 if len(rates) > 1 else None


def merit(result: Result) -> float:
    figures = result.figures
    return -figures["p99.9_us"] if "offered_rate" in figures else figures.get("rate", 0)
