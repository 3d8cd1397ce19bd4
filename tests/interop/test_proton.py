"""Qpid Proton's Python client on its own."""

import os
import uuid
from collections.abc import Callable

import proton
import pytest
from proton import Delivery, Message, Timeout
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import Container, Copy, Selector, Transaction
from proton.utils import BlockingConnection, BlockingReceiver, LinkDetached

EVERY_SIMPLE_TYPE = [
    *(None, True, proton.ubyte(255), proton.ushort(65535), proton.uint(2**32 - 1)),
    *(proton.ulong(2**64 - 1), proton.byte(-128), proton.short(-32768), proton.int32(-(2**31))),
    *(-(2**63), proton.float32(1.5), 1e300, proton.char("é"), proton.timestamp(1_700_000_000_000)),
    *(uuid.UUID(int=7), "città", proton.symbol("symbol")),
]


def send(connection: BlockingConnection, queue: str, *messages: Message | str) -> None:
    sender = connection.create_sender(queue)
    for message in messages:
        sender.send(Message(message, durable=True) if isinstance(message, str) else message)
    sender.close()


def take(receiver: BlockingReceiver) -> Message:
    message = receiver.receive()
    receiver.accept()
    return message


def remaining(connection: BlockingConnection, queue: str) -> list[str]:
    """Everything on the queue, found by receiving up to a marker."""
    send(connection, queue, "marker")
    receiver = connection.create_receiver(queue)
    bodies = list(iter(lambda: take(receiver).body, "marker"))
    receiver.close()
    return bodies


def test_properties_and_body_keep_every_type(connection: BlockingConnection, queue: str) -> None:
    properties = {f"p{index}": value for index, value in enumerate(EVERY_SIMPLE_TYPE)}
    body = {"list": EVERY_SIMPLE_TYPE, "map": {"nested": [[], {}]}}
    send(connection, queue, Message(body, properties=properties, durable=True))
    message = take(connection.create_receiver(queue))
    assert message.body == body
    assert message.properties == properties
    assert list(map(type, message.properties.values())) == list(map(type, EVERY_SIMPLE_TYPE))


def test_message_without_a_body_keeps_its_fields(
    connection: BlockingConnection, queue: str
) -> None:
    annotations = {proton.symbol("x-opt-trace"): "abc"}
    send(connection, queue, Message(id=uuid.UUID(int=1), correlation_id=9, annotations=annotations))
    message = take(connection.create_receiver(queue))
    assert (message.body, message.id, message.correlation_id) == (None, uuid.UUID(int=1), 9)
    assert message.annotations["x-opt-trace"] == "abc"


def test_selector_leaves_other_messages(connection: BlockingConnection, queue: str) -> None:
    send(connection, queue, *(Message(str(n), properties={"n": n}) for n in range(4)))
    receiver = connection.create_receiver(queue, options=Selector("n IS NOT NULL AND n >= 2"))
    assert [take(receiver).body, take(receiver).body] == ["2", "3"]
    receiver.close()
    assert remaining(connection, queue) == ["0", "1"]


def test_bad_selector_refuses_only_its_link(connection: BlockingConnection, queue: str) -> None:
    with pytest.raises(LinkDetached, match="amqp:invalid-field"):
        connection.create_receiver(queue, name="bad", options=Selector("n = = 1"))
    assert remaining(connection, queue) == []


@pytest.mark.parametrize("failed", [False, True])
def test_only_a_failed_delivery_counts(
    connection: BlockingConnection, queue: str, failed: bool
) -> None:
    send(connection, queue, "a")
    receiver = connection.create_receiver(queue)
    assert receiver.receive().delivery_count == 0
    receiver.fetcher.unsettled[0].local.failed = failed
    receiver.settle(Delivery.MODIFIED if failed else Delivery.RELEASED)
    assert take(receiver).delivery_count == int(failed)


def test_browser_consumes_nothing(connection: BlockingConnection, queue: str) -> None:
    send(connection, queue, "a", "b")
    browser = connection.create_receiver(queue, name="browser", options=Copy())
    assert [browser.receive().body, browser.receive().body] == ["a", "b"]
    browser.close()
    assert remaining(connection, queue) == ["a", "b"]


def test_anonymous_sender_reaches_a_dynamic_receiver(connection: BlockingConnection) -> None:
    receiver = connection.create_receiver(None, dynamic=True)
    connection.create_sender(None).send(Message("reply", address=receiver.remote_source.address))
    assert take(receiver).body == "reply"


def test_heartbeats_keep_an_idle_connection_open(queue: str) -> None:
    connection = BlockingConnection(os.environ["AMQP_URL"], timeout=20, heartbeat=2)
    with pytest.raises(Timeout):
        connection.create_receiver(queue, name="idle").receive(timeout=3)
    send(connection, f"{queue}-other", "alive")
    assert remaining(connection, f"{queue}-other") == ["alive"]
    connection.close()


class Mover(MessagingHandler, TransactionHandler):
    """Moves one message in a transaction, and ends that with `discharge`."""

    def __init__(self, source: str, target: str, discharge: Callable[[Transaction], None]) -> None:
        super().__init__(prefetch=0, auto_accept=False)
        self.source, self.target, self.discharge = source, target, discharge
        self.outcome = "timed out"

    def on_start(self, event: proton.Event) -> None:
        self.connection = event.container.connect(os.environ["AMQP_URL"], reconnect=False)
        self.sender = event.container.create_sender(self.connection, self.target)
        self.receiver = event.container.create_receiver(self.connection, self.source)
        self.timer = event.container.schedule(20, self)
        event.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event: proton.Event) -> None:
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event: proton.Event) -> None:
        self.transaction.accept(event.delivery)
        self.transaction.send(self.sender, Message(event.message.body, durable=True))

    def on_settled(self, event: proton.Event) -> None:
        if event.link == self.sender:
            self.discharge(self.transaction)

    def on_transaction_committed(self, _event: proton.Event) -> None:
        self.finish("committed")

    def on_transaction_aborted(self, _event: proton.Event) -> None:
        self.finish("aborted")

    def on_timer_task(self, event: proton.Event) -> None:
        event.container.stop()

    def finish(self, outcome: str) -> None:
        self.outcome = outcome
        self.timer.cancel()
        self.connection.close()


@pytest.mark.parametrize(
    ("discharge", "outcome", "left", "moved"),
    [
        (Transaction.commit, "committed", ["b"], ["a"]),
        (Transaction.abort, "aborted", ["a", "b"], []),
    ],
    ids=["commit", "abort"],
)
def test_transaction_moves_a_message_or_nothing(
    connection: BlockingConnection,
    queue: str,
    discharge: Callable[[Transaction], None],
    outcome: str,
    left: list[str],
    moved: list[str],
) -> None:
    send(connection, queue, "a", "b")
    mover = Mover(queue, f"{queue}-moved", discharge)
    Container(mover).run()
    assert mover.outcome == outcome
    assert remaining(connection, queue) == left
    assert remaining(connection, f"{queue}-moved") == moved
