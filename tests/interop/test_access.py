"""Every path to a message, through Proton: refused without the right, and open with it.

The users are in users.toml. Each row runs twice, so no refusal comes from a mistake in the row.
"""

import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import pytest
from proton import Delivery, Endpoint, Message, ProtonException, Terminus, Timeout, symbol
from proton.handlers import TransactionHandler
from proton.reactor import AtMostOnce, Copy, DurableSubscription, LinkOption, Transaction
from proton.utils import BlockingConnection, BlockingReceiver, BlockingSender

from harness.broker import Broker, serve, with_password

UNAUTHORIZED = "amqp:unauthorized-access"
USERS = Path(__file__).with_name("users.toml").read_text()


class Clients:
    """Connections to one broker, and names that no other test uses."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.name = uuid.uuid4().hex
        self.secret, self.open = f"secret.{self.name}.x", f"open.{self.name}"
        self.connections: list[BlockingConnection] = []
        self.usual: dict[str, BlockingConnection] = {}

    def __getitem__(self, user: str) -> BlockingConnection:
        """The same connection each time."""
        if user not in self.usual:
            self.usual[user] = self.log_in(user)
        return self.usual[user]

    def log_in(self, user: str, client_id: str | None = None) -> BlockingConnection:
        return self.connect(user=user, password="sesame", container_id=client_id)

    def connect(self, **options: object) -> BlockingConnection:
        self.connections.append(BlockingConnection(self.broker.url, timeout=20, **options))
        return self.connections[-1]

    def close(self) -> None:
        for connection in self.connections:
            with suppress(ProtonException):
                connection.close()


@pytest.fixture(scope="module")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    log = tmp_path_factory.mktemp("access") / "broker.log"
    with serve(log, ["--cores", "2"], with_password(USERS)) as broker:
        yield broker


@pytest.fixture
def clients(broker: Broker) -> Iterator[Clients]:
    clients = Clients(broker)
    yield clients
    clients.close()


@pytest.fixture
def own_clients(tmp_path: Path) -> Iterator[Clients]:
    """On a broker that the test may change."""
    with serve(tmp_path / "broker.log", ["--cores", "2"], with_password(USERS)) as broker:
        clients = Clients(broker)
        yield clients
        clients.close()


def require_accepted(delivery: Delivery) -> None:
    if delivery.remote_state != Delivery.ACCEPTED:
        raise ProtonException(str(delivery.remote.condition))


def put(sender: BlockingSender, message: Message) -> None:
    require_accepted(sender.send(message, error_states=[]))


def send(connection: BlockingConnection, address: str, **fields: object) -> None:
    put(connection.create_sender(address, name=uuid.uuid4().hex), Message("body", **fields))


def take(receiver: BlockingReceiver) -> Message:
    message = receiver.receive()
    receiver.accept()
    assert message.body == "body"
    return message


def declare(connection: BlockingConnection) -> Transaction:
    handler = TransactionHandler()
    transaction = connection.container.declare_transaction(connection.conn, handler=handler)
    connection.wait(lambda: transaction.id is not None)
    return transaction


def commit(connection: BlockingConnection, transaction: Transaction) -> None:
    transaction.commit()
    connection.wait(lambda: transaction._discharge.settled)
    require_accepted(transaction._discharge)


class Shared(LinkOption):
    """A subscription that is shared across client IDs, as JMS 2 asks for it."""

    def apply(self, link: Endpoint) -> None:
        link.source.capabilities.put_array(False, link.source.capabilities.SYMBOL)
        link.source.capabilities.enter()
        for name in ("topic", "shared", "global"):
            link.source.capabilities.put_symbol(symbol(name))


class NoSource(LinkOption):
    """How a client looks a durable subscription up, to resume or to end it."""

    def apply(self, link: Endpoint) -> None:
        link.source.type = Terminus.UNSPECIFIED


Attempt = Callable[[Clients, str], None]
ROWS: list[tuple[Attempt, str]] = []


def refused_to(*users: str) -> Callable[[Attempt], Attempt]:
    """Adds a row that alice may do, and these users may not."""

    def add(attempt: Attempt) -> Attempt:
        ROWS.extend((attempt, user) for user in users)
        return attempt

    return add


@refused_to("mallory", "admin")
def send_to_a_queue(clients: Clients, user: str) -> None:
    receiver = clients["alice"].create_receiver(clients.secret)
    send(clients[user], clients.secret)
    take(receiver)


@refused_to("mallory", "admin")
def receive_from_a_queue(clients: Clients, user: str) -> None:
    send(clients["alice"], clients.secret)
    take(clients[user].create_receiver(clients.secret))


@refused_to("mallory")
def browse(clients: Clients, user: str) -> None:
    send(clients["alice"], clients.secret)
    assert clients[user].create_receiver(clients.secret, options=Copy()).receive().body == "body"


@refused_to("mallory")
def create_a_queue_by_sending(clients: Clients, user: str) -> None:
    clients[user].create_sender(f"queue://{clients.secret}")


@refused_to("mallory")
def create_a_topic_by_subscribing(clients: Clients, user: str) -> None:
    clients[user].create_receiver(f"topic://{clients.secret}")


@refused_to("mallory")
def reach_a_topic_by_the_bare_name_of_a_permitted_queue(clients: Clients, user: str) -> None:
    name = f"secret.queues.{clients.name}"
    subscriber = clients["alice"].create_receiver(f"topic://{name}")
    send(clients[user], name)
    take(subscriber)


@refused_to("mallory")
def relay_after_a_permitted_message(clients: Clients, user: str) -> None:
    relay = clients[user].create_sender(None)
    put(relay, Message("body", address=clients.open))
    put(relay, Message("body", address=clients.secret))
    take(clients["alice"].create_receiver(clients.secret))


@refused_to("mallory")
def relay_without_waiting_for_an_outcome(clients: Clients, user: str) -> None:
    connection = clients[user]
    relay = connection.create_sender(None, options=AtMostOnce())
    connection.wait(lambda: relay.credit > 0)
    relay.send(Message("body", address=clients.secret))
    send(connection, clients.open)
    take(clients["alice"].create_receiver(clients.secret))


@refused_to("mallory")
def subscribe_to_a_wildcard_wider_than_the_grant(clients: Clients, user: str) -> None:
    clients[user].create_receiver("topic://secret.*")
    subscriber = clients[user].create_receiver("topic://secret.#")
    send(clients["alice"], f"topic://{clients.secret}")
    take(subscriber)


def leave_a_durable_subscription(clients: Clients) -> None:
    """As alice, with one message in it."""
    owner, topic = clients.log_in("alice", clients.name), f"topic://{clients.secret}"
    owner.create_receiver(topic, name="mine", options=DurableSubscription(), credit=0)
    owner.close()
    send(clients["alice"], topic)


@refused_to("bob")
def resume_a_durable_subscription(clients: Clients, user: str) -> None:
    leave_a_durable_subscription(clients)
    connection, topic = clients.log_in(user, clients.name), f"topic://{clients.secret}"
    take(connection.create_receiver(topic, name="mine", options=DurableSubscription()))


@refused_to("bob", "mallory")
def replace_a_durable_subscription(clients: Clients, user: str) -> None:
    leave_a_durable_subscription(clients)
    connection, topic = clients.log_in(user, clients.name), f"topic://{clients.open}"
    connection.create_receiver(topic, name="mine", options=DurableSubscription())


@refused_to("bob")
def end_a_durable_subscription(clients: Clients, user: str) -> None:
    leave_a_durable_subscription(clients)
    connection = clients.log_in(user, clients.name)
    connection.create_receiver(None, name="mine", options=NoSource()).close()


@refused_to("bob")
def join_a_shared_subscription(clients: Clients, user: str) -> None:
    for connection in (clients.log_in("alice"), clients[user]):
        connection.create_receiver(clients.secret, name=clients.name, options=Shared())


@refused_to("bob")
def receive_from_a_temporary_queue(clients: Clients, user: str) -> None:
    maker = clients["alice"].create_sender(None, name="relay")
    address = clients["alice"].create_receiver(None, dynamic=True).link.remote_source.address
    clients[user].create_receiver(address)
    put(maker, Message("body", address=address))


@refused_to("mallory")
def commit_a_send(clients: Clients, user: str) -> None:
    connection = clients[user]
    relay, transaction = connection.create_sender(None), declare(connection)
    for address in (clients.open, clients.secret):
        transaction.send(relay.link, Message("body", address=address))
    commit(connection, transaction)
    take(clients["alice"].create_receiver(clients.secret))


@refused_to("bob")
def sign_as_alice_in_user_id(clients: Clients, user: str) -> None:
    send(clients[user], clients.open, user_id=b"alice")


@refused_to("bob")
def sign_as_alice_in_the_property_that_qpid_jms_also_reads(clients: Clients, user: str) -> None:
    send(clients[user], clients.open, properties={"JMSXUserID": "alice"})


@pytest.mark.parametrize(("attempt", "user"), ROWS)
def test_refused_without_the_right(clients: Clients, attempt: Attempt, user: str) -> None:
    with pytest.raises(ProtonException, match=UNAUTHORIZED):
        attempt(clients, user)


@pytest.mark.parametrize("attempt", dict(ROWS))
def test_allowed_with_the_right(clients: Clients, attempt: Attempt) -> None:
    attempt(clients, "alice")


def test_mallory_may_take_the_first_steps_of_her_rows(clients: Clients) -> None:
    connection, queue = clients["mallory"], f"secret.queues.{clients.name}"
    connection.create_receiver("topic://secret.*")
    relay, transaction = connection.create_sender(None), declare(connection)
    put(relay, Message("body", address=queue))
    transaction.send(relay.link, Message("body", address=clients.open))
    commit(connection, transaction)
    for address in (queue, clients.open):
        take(connection.create_receiver(address))


def test_user_id_of_the_wrong_type_is_refused(clients: Clients) -> None:
    """Proton will not encode one, and rhea would show it."""
    genuine = Message("body", user_id=b"alice").encode()
    forged = genuine.replace(b"\xa0\x05alice", b"\xa1\x05alice")
    assert forged != genuine
    link = clients["bob"].create_sender(clients.open).link
    delivery = link.delivery("tag")
    link.stream(forged)
    link.advance()
    clients["bob"].wait(lambda: delivery.settled)
    with pytest.raises(ProtonException, match=UNAUTHORIZED):
        require_accepted(delivery)


def test_refused_messages_arrive_nowhere(clients: Clients) -> None:
    for attempt in (commit_a_send, send_to_a_queue):
        with pytest.raises(ProtonException, match=UNAUTHORIZED):
            attempt(clients, "mallory")
    for address in (clients.open, clients.secret):
        with pytest.raises(Timeout):
            clients["bob"].create_receiver(address).receive(timeout=0.2)


def test_transaction_id_means_nothing_on_another_connection(clients: Clients) -> None:
    owner, thief = clients["alice"], clients["bob"]
    stolen = declare(thief)
    commit(thief, stolen)
    sender, transaction = owner.create_sender(clients.secret), declare(owner)
    delivery = transaction.send(sender.link, Message("body"))
    owner.wait(lambda: delivery.settled)
    stolen.id = transaction.id
    with pytest.raises(ProtonException, match="amqp:transaction:unknown-id"):
        commit(thief, stolen)
    receiver = owner.create_receiver(clients.secret)
    with pytest.raises(Timeout):
        receiver.receive(timeout=0.2)
    commit(owner, transaction)
    take(receiver)


@pytest.mark.parametrize("by_relay", [False, True])
def test_user_without_any_pattern_replies_to_a_temporary_queue(
    clients: Clients, by_relay: bool
) -> None:
    replies = clients["mallory"].create_receiver(None, dynamic=True)
    address = replies.link.remote_source.address
    sender = clients["admin"].create_sender(None if by_relay else address)
    put(sender, Message("body", address=address))
    take(replies)


def test_subscription_from_before_there_were_users_is_not_anyones_to_replace(
    own_clients: Clients,
) -> None:
    clients = own_clients
    clients.broker.reload("")
    leave_a_durable_subscription(clients)
    clients.broker.reload(with_password(USERS))
    thief, own_topic = clients.log_in("mallory", clients.name), f"topic://{clients.open}"
    with pytest.raises(ProtonException, match=UNAUTHORIZED):
        thief.create_receiver(own_topic, name="mine", options=DurableSubscription())
    take(
        clients.log_in("alice", clients.name).create_receiver(None, name="mine", options=NoSource())
    )


WITHOUT_A_LOGIN: dict[str, dict[str, object]] = {
    "no SASL": {"sasl_enabled": False},
    "ANONYMOUS": {"allowed_mechs": "ANONYMOUS"},
}


@pytest.mark.parametrize("how", WITHOUT_A_LOGIN)
def test_client_without_a_login_is_refused(clients: Clients, how: str) -> None:
    with pytest.raises(ProtonException, match=UNAUTHORIZED):
        send(clients.connect(**WITHOUT_A_LOGIN[how]), clients.open)


@pytest.mark.parametrize("how", WITHOUT_A_LOGIN)
def test_allow_anonymous_gives_the_rights_of_the_user_anonymous(tmp_path: Path, how: str) -> None:
    config = with_password(USERS) + '[[user]]\nname = "anonymous"\nsend = "open.#"\n'
    with serve(tmp_path / "broker.log", ["--allow-anonymous"], config) as broker:
        clients = Clients(broker)
        connection = clients.connect(**WITHOUT_A_LOGIN[how])
        send(connection, clients.open)
        with pytest.raises(ProtonException, match=UNAUTHORIZED):
            send(connection, clients.secret)
        clients.close()


@pytest.mark.parametrize(
    ("mechanism", "response", "code"),
    [
        (b"PLAIN", b"\0alice\0sesame", 0),
        (b"PLAIN", b"\0alice\0wrong", 1),
        (b"ANONYMOUS", b"", 1),
        (b"EXTERNAL", b"alice", 1),
    ],
)
def test_sasl_outcome(broker: Broker, mechanism: bytes, response: bytes, code: int) -> None:
    """Written by hand, since a library does not insist on a mechanism that was not offered."""
    fields = bytes([0xA3, len(mechanism), *mechanism, 0xA0, len(response), *response])
    body = b"\0\x53\x41\xc0" + bytes([len(fields) + 1, 2]) + fields
    with socket.create_connection(("127.0.0.1", broker.port), 20) as raw, raw.makefile("rb") as got:
        raw.sendall(b"AMQP\3\1\0\0" + (len(body) + 8).to_bytes(4, "big") + b"\2\1\0\0" + body)
        got.read(8)
        _mechanisms, outcome = (got.read(int.from_bytes(got.read(4), "big") - 4) for _ in range(2))
    assert outcome[4:7] == b"\0\x53\x44"
    assert outcome.endswith(bytes([0x50, code]))


Use = Callable[[], object]


def sending(clients: Clients) -> Use:
    sender = clients["alice"].create_sender(clients.secret)
    return lambda: put(sender, Message("body"))


def relaying(clients: Clients) -> Use:
    relay = clients["alice"].create_sender(None)
    return lambda: put(relay, Message("body", address=clients.secret))


def receiving(clients: Clients, address: str | None = None) -> Use:
    receiver = clients["alice"].create_receiver(address or clients.secret)
    target = f"topic://{clients.secret}" if address else clients.secret

    def use() -> None:
        send(clients["bob"], target)
        take(receiver)

    return use


def subscribing(clients: Clients) -> Use:
    return receiving(clients, "topic://secret.#")


LOSSES = {
    "pattern": USERS.replace('"secret.#", ', "", 2),
    "user": USERS.replace('name = "alice"', 'name = "alicia"'),
}


@pytest.mark.parametrize("lost", LOSSES)
@pytest.mark.parametrize("start", [sending, relaying, receiving, subscribing])
def test_open_link_outlives_a_reload_only_with_its_right(
    own_clients: Clients, start: Callable[[Clients], Use], lost: str
) -> None:
    use = start(own_clients)
    use()
    own_clients.broker.reload(with_password(USERS.replace("mallory", "trudy")))
    use()
    own_clients.broker.reload(with_password(LOSSES[lost]))
    with pytest.raises(ProtonException, match=UNAUTHORIZED):
        use()
