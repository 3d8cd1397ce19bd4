"""The matrix. Unless a row says otherwise, one producer sends persistent messages of 256 B through
one queue to one consumer, with 5,000 in flight.
"""

from dataclasses import dataclass, field
from enum import Enum, auto


class Kind(Enum):
    """How a row is measured."""

    TIMED = auto()
    """Flat out for a time."""
    COUNTED = auto()
    """Flat out for a count that takes about that time: a producer can outrun its subscribers."""
    PACED = auto()
    UPKEEP = auto()
    LOW_LATENCY = auto()
    JMS = auto()
    ONE_CORE = auto()
    COLD = auto()
    IDLE = auto()


class Need(Enum):
    """What a broker must have to run a row."""

    DURABLE_SUBSCRIPTIONS = auto()
    SELECTORS = auto()
    PRIORITIES = auto()
    GROUPS = auto()
    DELAY = auto()
    TRANSACTIONS = auto()
    ROUTES = auto()
    JMS = auto()
    TLS = auto()


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    options: str = ""
    """For postino-bench, or for `artemis perf client` if the kind is JMS."""
    kind: Kind = Kind.TIMED
    need: Need | None = None
    is_bound: bool = False
    """Whether the disk's sync, the network or the client sets its pace."""
    is_serial: bool = False
    """Whether one sync follows another, with nothing to batch."""
    is_topic: bool = False
    is_postino_only: bool = False
    suffix: str = "{n}"
    """The end of its destinations' names, by which postino's configuration pins them to cores."""
    setup_seconds: float = field(default=0, kw_only=True)
    """More time to attach its links."""

    def number(self, option: str, default: int) -> int:
        words = self.options.split()
        return int(words[words.index(option) + 1]) if option in words else default

    @property
    def is_persistent(self) -> bool:
        return "--non-persistent" not in self.options


def fan_out(subscribers: int) -> Row:
    # One thread of the load tool cannot read as fast as two of postino's cores write.
    threads = " --threads 2" * (subscribers > 1)
    options = f"--non-persistent --consumers {subscribers} --connections 10{threads}"
    title = f"Topic, {subscribers:,} subscriber{'s' * (subscribers > 1)}, non-persistent"
    return Row(f"fan-out-{subscribers}", title, options, Kind.COUNTED, is_topic=True)


def waiting(producers: int) -> Row:
    options = f"--producers {producers} --window 1"
    title = f"{producers:,} producers, each waiting"
    return Row(f"producers-{producers}", title, options, is_bound=True, setup_seconds=5)


def transactions(size: int, queues: int) -> Row:
    return Row(
        f"transaction-{size}" + "-across" * (queues > 1),
        f"Transactions of {size}" + ", two queues on two cores" * (queues > 1),
        f"--transaction {size} --destinations {queues}",
        need=Need.TRANSACTIONS,
        is_bound=True,
        is_serial=True,
        suffix="core.{n}",
    )


def selecting(subscribers: int) -> Row:
    return Row(
        f"selecting-{subscribers}",
        f"Topic, {subscribers:,} subscribers with a selector each",
        f"--consumers {subscribers} --connections 10 --selector-per-consumer",
        is_topic=True,
        is_postino_only=True,
        setup_seconds=10,
    )


def placed(name: str, title: str, core: int) -> Row:
    return Row(name, title, kind=Kind.ONE_CORE, is_postino_only=True, suffix=f"core.{core}")


HEADLINE = Row("256B", "256 B")

# Rows that restart a broker, or that a peer may never finish, come last.
ROWS = [
    Row("idle", "Idle", kind=Kind.IDLE),
    Row("16B", "16 B", "--size 16"),
    HEADLINE,
    Row("1KiB", "1 KiB", "--size 1024"),
    Row("16B-non-persistent", "16 B, non-persistent", "--size 16 --non-persistent"),
    Row("256B-non-persistent", "256 B, non-persistent", "--non-persistent"),
    Row("1KiB-non-persistent", "1 KiB, non-persistent", "--size 1024 --non-persistent"),
    Row("latency", "At a fixed rate", kind=Kind.PACED),
    Row("latency-upkeep", "The same, during upkeep", kind=Kind.UPKEEP, is_postino_only=True),
    Row("latency-low", "The same, with --low-latency", kind=Kind.LOW_LATENCY, is_postino_only=True),
    Row("ack-each", "One acknowledgement frame per message", "--ack each"),
    Row("window-1000", "1,000 in flight", "--window 1000"),
    Row("window-100", "100 in flight", "--window 100", is_bound=True),
    Row("window-1", "1 producer, waiting", "--window 1", is_bound=True, is_serial=True),
    waiting(100),
    waiting(1000),
    Row("64KiB", "64 KiB", "--size 65536 --window 200 --credit 200", is_bound=True),
    Row("1MiB", "1 MiB", "--size 1048576 --window 16 --credit 16", is_bound=True),
    Row("jms", "Qpid JMS, 1,000 in flight", "--max-pending 1000", Kind.JMS, Need.JMS),
    Row(
        "jms-waiting",
        "Qpid JMS, waiting for each send",
        "--max-pending 1",
        Kind.JMS,
        Need.JMS,
        is_bound=True,
    ),
    Row("selector", "Selector", "--property KIND=NFL --selector KIND='NFL'", need=Need.SELECTORS),
    Row("priorities", "10 priorities", "--priorities 10", need=Need.PRIORITIES),
    Row("groups", "1,000 groups, 4 consumers", "--groups 1000 --consumers 4", need=Need.GROUPS),
    # Artemis reorders messages that fall due together. Order is checked only within a user.
    Row("delay", "Delay of 50 ms", "--delay 50ms --users 100000", need=Need.DELAY),
    Row("route", "Route to two queues", "--users 2", need=Need.ROUTES),
    Row("tls", "TLS", need=Need.TLS),
    transactions(1, queues=1),
    transactions(100, queues=1),
    transactions(2, queues=2),
    transactions(100, queues=2),
    Row(
        "request-reply",
        "Request and reply, non-persistent",
        "--request-reply --window 1 --non-persistent",
        is_bound=True,
    ),
    fan_out(1),
    fan_out(100),
    fan_out(1000),
    Row(
        "durable-10",
        "Topic, 10 durable subscribers",
        "--consumers 10 --durable-subscribers",
        Kind.COUNTED,
        Need.DURABLE_SUBSCRIPTIONS,
        is_topic=True,
    ),
    selecting(10),
    selecting(10_000),
    placed("same-core", "Connections and queue on one core", 0),
    placed("other-core", "Connections and queue on different cores", 1),
    Row("queues-100", "100 queues", "--destinations 100", setup_seconds=5),
    Row("cold-backlog", "Cold backlog of 16 KiB messages", "--size 16384", Kind.COLD),
    Row("queues-10000", "10,000 queues", "--destinations 10000 --credit 100", setup_seconds=15),
]
