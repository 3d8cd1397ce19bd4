"""Just enough AMQP 1.0 for what postino-bench cannot do, and fast enough for millions of messages.

A connection has one session, blocks, and fails after `TIMEOUT_SECONDS` of silence.
"""

import socket
import struct
import uuid
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

TIMEOUT_SECONDS = 120
WINDOW = 2**31 - 1
OPEN, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE = range(0x10, 0x19)
ACCEPTED, SOURCE, TARGET, HEADER, ANNOTATIONS, PROPERTIES = 0x24, 0x28, 0x29, 0x70, 0x72, 0x73
DATA, HEARTBEAT = 0x75, 0
NULL, TRUE, FALSE = b"\x40", b"\x41", b"\x42"


class WireError(Exception):
    """The broker ended a link or the connection."""


class Delivery(NamedTuple):
    id: int
    message: bytes

    @property
    def body(self) -> bytes:
        at = 0
        while True:
            (code, value), at = decode(self.message, at)
            if code == DATA:
                return bytes(value)


class Connection:
    def __init__(self, port: int, client_id: str = "", idle_timeout_ms: int = 0) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input, self.at = b"", 8
        self.sent = self.received = self.unsettled = self.links = 0
        # By handle: deliveries so far, and the count up to which a sender has credit.
        self.counts: dict[int, int] = {}
        self.limits: dict[int, int] = {}
        self.deliveries: deque[Delivery] = deque()
        self.refusals: list[str] = []
        name = string(client_id or str(uuid.uuid4()))
        self.socket.sendall(
            b"AMQP\0\1\0\0"
            + frame(OPEN, name, NULL, NULL, NULL, uint(idle_timeout_ms))
            + frame(BEGIN, NULL, uint(0), uint(WINDOW), uint(WINDOW))
        )
        self.expect(BEGIN)

    def sender(self, address: str) -> int:
        return self.attach(FALSE, composite(SOURCE), composite(TARGET, string(address)))

    def receiver(self, address: str, selector: str = "", subscription: str = "") -> int:
        """With `subscription`, the link is a durable subscriber of that name."""
        described = b"\0" + symbol("apache.org:selector-filter:string") + string(selector)
        filters = mapping(symbol("selector"), described) if selector else NULL
        lasting = [uint(2), symbol("never")] if subscription else [NULL, NULL]
        source = composite(SOURCE, string(address), *lasting, *[NULL] * 4, filters)
        return self.attach(TRUE, source, composite(TARGET), subscription)

    def attach(self, role: bytes, source: bytes, target: bytes, name: str = "") -> int:
        handle = next(free for free in range(len(self.counts) + 1) if free not in self.counts)
        self.links += 1
        self.counts[handle] = self.limits[handle] = 0
        identity = [string(name or f"link-{self.links}"), uint(handle), role, NULL, NULL]
        self.socket.sendall(frame(ATTACH, *identity, source, target, NULL, NULL, uint(0)))
        self.expect(ATTACH)
        return handle

    def detach(self, link: int) -> None:
        self.socket.sendall(frame(DETACH, uint(link), TRUE))
        self.expect(DETACH)
        del self.counts[link]

    def send(self, link: int, messages: Iterable[bytes]) -> list[str]:
        """Sends as fast as credit allows, awaits every outcome, and returns the refusals."""
        pending: list[bytes] = []
        for message in messages:
            if self.counts[link] >= self.limits[link] or len(pending) == 1000:
                self.socket.sendall(b"".join(pending))
                pending.clear()
            while self.counts[link] >= self.limits[link]:
                self.read()
            pending.append(transfer(link, self.sent, message))
            self.counts[link] += 1
            self.sent += 1
            self.unsettled += 1
        self.socket.sendall(b"".join(pending))
        while self.unsettled:
            self.read()
        refusals, self.refusals = self.refusals, []
        return refusals

    def store(self, address: str, messages: Iterable[bytes]) -> None:
        link = self.sender(address)
        if refusals := self.send(link, messages):
            raise WireError(f"{address} refused a message: {refusals[0]}")
        self.detach(link)

    def grant(self, link: int, credit: int, drain: bool = False) -> None:
        session = [uint(self.received), uint(WINDOW), uint(self.sent), uint(WINDOW)]
        state = [uint(link), uint(self.counts[link]), uint(credit), NULL, TRUE if drain else FALSE]
        self.socket.sendall(frame(FLOW, *session, *state))

    def receive(self) -> Delivery:
        while not self.deliveries:
            self.read()
        return self.deliveries.popleft()

    def drain(self, link: int) -> list[Delivery]:
        """All that the broker has for the link now, left unsettled."""
        goal = self.counts[link] + WINDOW // 2
        self.grant(link, WINDOW // 2, drain=True)
        while self.counts[link] < goal:
            self.read()
        deliveries, self.deliveries = list(self.deliveries), deque()
        return deliveries

    def accept(self, deliveries: list[Delivery]) -> None:
        """Accepts consecutive deliveries."""
        if deliveries:
            ids = uint(deliveries[0].id), uint(deliveries[-1].id)
            self.socket.sendall(frame(DISPOSITION, TRUE, *ids, TRUE, composite(ACCEPTED)))

    def heartbeat(self) -> None:
        self.socket.sendall(b"\0\0\0\x08\2\0\0\0")

    def close(self) -> None:
        self.socket.sendall(frame(CLOSE))
        self.expect(CLOSE)
        self.socket.close()

    def expect(self, code: int) -> None:
        while self.read() != code:
            pass

    def read(self) -> int:
        """Handles one frame, and returns the code of its performative."""
        self.fill(8)
        size = int.from_bytes(self.input[self.at : self.at + 4])
        self.fill(size)
        start, self.at = self.at + 8, self.at + size
        if size == 8:
            return HEARTBEAT
        (code, fields), end = decode(self.input, start)
        fields += [None] * 9
        if code == TRANSFER:
            self.deliveries.append(Delivery(fields[1], self.input[end : self.at]))
            self.counts[fields[0]] += 1
            self.received += 1
        elif code == FLOW and fields[8]:
            self.counts[fields[4]] = fields[5]
        elif code == FLOW and fields[4] is not None:
            self.limits[fields[4]] = fields[5] + fields[6]
        elif code == DISPOSITION:
            count = (fields[2] or fields[1]) - fields[1] + 1
            self.unsettled -= count
            outcome, details = fields[4]
            if outcome != ACCEPTED:
                self.refusals += [describe(details[0])] * count
        elif code in (DETACH, END, CLOSE) and (error := fields[2 if code == DETACH else 0]):
            raise WireError(describe(error))
        return int(code)

    def fill(self, count: int) -> None:
        while len(self.input) < self.at + count:
            if not (more := self.socket.recv(1 << 18)):
                raise WireError("the broker hung up")
            used = min(self.at, len(self.input))
            self.input, self.at = self.input[used:] + more, self.at - used


def describe(error: tuple[int, list[bytes]]) -> str:
    condition, description, *_ = error[1]
    return f"{description.decode()} ({condition.decode()})"


def message(
    body: bytes, durable: bool = True, ttl_ms: int = 0, correlation_id: str = "", due_ms: int = 0
) -> bytes:
    parts = [composite(HEADER, TRUE if durable else FALSE, NULL, uint(ttl_ms) if ttl_ms else NULL)]
    if due_ms:
        due = mapping(symbol("x-opt-delivery-time"), struct.pack(">Bq", 0x81, due_ms))
        parts.append(bytes([0, 0x53, ANNOTATIONS]) + due)
    if correlation_id:
        parts.append(composite(PROPERTIES, *[NULL] * 5, string(correlation_id)))
    return b"".join([*parts, bytes([0, 0x53, DATA]), sized(0xB0, body)])


def transfer(link: int, delivery_id: int, payload: bytes) -> bytes:
    tag = b"\xa0\4" + delivery_id.to_bytes(4)
    return frame(TRANSFER, uint(link), uint(delivery_id), tag, b"\x43", payload=payload)


def frame(code: int, *fields: bytes, payload: bytes = b"") -> bytes:
    body = composite(code, *fields) + payload
    return struct.pack(">IBBH", len(body) + 8, 2, 0, 0) + body


def composite(code: int, *fields: bytes) -> bytes:
    return bytes([0, 0x53, code]) + sized(0xD0, len(fields).to_bytes(4) + b"".join(fields))


def mapping(key: bytes, value: bytes) -> bytes:
    return sized(0xD1, (2).to_bytes(4) + key + value)


def uint(value: int) -> bytes:
    return struct.pack(">BI", 0x70, value)


def string(text: str) -> bytes:
    return sized(0xB1, text.encode())


def symbol(text: str) -> bytes:
    return sized(0xB3, text.encode())


def sized(code: int, contents: bytes) -> bytes:
    return struct.pack(">BI", code, len(contents)) + contents


def decode(data: bytes, at: int) -> tuple[Any, int]:
    """A value and its end. Numbers are unsigned, and all but lists and numbers stay bytes."""
    code, at = data[at], at + 1
    if code == 0:
        descriptor, at = decode(data, at)
        value, at = decode(data, at)
        return (descriptor, value), at
    if code < 0x50:
        return [None, True, False, 0, 0, []][code - 0x40], at
    if code < 0xA0:
        end = at + (1 << (code >> 4) - 5)
        return int.from_bytes(data[at:end]), end
    width = 4 if code & 0x10 else 1
    start = at + width
    end = start + int.from_bytes(data[at:start])
    if code not in (0xC0, 0xD0):
        return data[start:end], end
    items, at = [], start + width
    while at < end:
        item, at = decode(data, at)
        items.append(item)
    return items, end
