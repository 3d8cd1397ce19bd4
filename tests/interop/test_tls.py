"""Proton over TLS. The broker has the users of users.toml, and $CERTIFICATES holds the files."""

import os
from pathlib import Path

import pytest
from proton import ConnectionException, Message, SSLDomain
from proton.utils import BlockingConnection

FILES = Path(os.environ["CERTIFICATES"])


def connect(own: str | None = None, trusted: str = "ca", **login: str) -> BlockingConnection:
    domain = SSLDomain(SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(str(FILES / f"{trusted}.pem"))
    domain.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
    if own:
        domain.set_credentials(str(FILES / f"{own}.pem"), str(FILES / f"{own}.key"), None)
    return BlockingConnection(os.environ["AMQP_URL"], timeout=20, ssl_domain=domain, **login)


@pytest.mark.parametrize(
    "login",
    [{"user": "alice", "password": "sesame"}, {"own": "alice", "allowed_mechs": "EXTERNAL"}],
    ids=["password", "certificate"],
)
def test_alice_sends_and_receives(queue: str, login: dict[str, str]) -> None:
    connection, body = connect(**login), os.urandom(1 << 20)
    connection.create_sender(f"secret.{queue}").send(Message(body, durable=True, user_id=b"alice"))
    assert connection.create_receiver(f"secret.{queue}").receive().body == body
    connection.close()


@pytest.mark.parametrize("own", [None, "impostor"])
def test_external_needs_a_certificate_from_the_authority(own: str | None) -> None:
    with pytest.raises(ConnectionException):
        connect(own, allowed_mechs="EXTERNAL")


def test_client_that_trusts_another_authority_does_not_connect() -> None:
    with pytest.raises(ConnectionException, match="certificate verify failed"):
        connect(trusted="impostor", user="alice", password="sesame")
