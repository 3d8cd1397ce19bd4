"""Fixtures for the Python tests. scripts/interop sets AMQP_URL, CLASSPATH and PYTHONPATH."""

import os
import uuid
from collections.abc import Iterator

import pytest
from proton.utils import BlockingConnection


@pytest.fixture
def queue() -> str:
    return str(uuid.uuid4())


@pytest.fixture
def connection() -> Iterator[BlockingConnection]:
    connection = BlockingConnection(os.environ["AMQP_URL"], timeout=20)
    yield connection
    connection.close()
