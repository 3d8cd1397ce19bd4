"""The Proton side of test_exchange.py, which describes the commands."""

import os
import sys
from pathlib import Path

from proton import Message
from proton.utils import BlockingConnection


def send(connection: BlockingConnection, queue: str, directory: Path) -> None:
    sender = connection.create_sender(queue)
    for file in sorted(directory.iterdir()):
        data = file.read_bytes()
        body = data.decode() if file.suffix == ".txt" else data
        properties = {"size": len(data)}
        sender.send(
            Message(body, subject=file.name, properties=properties, durable=True, inferred=True)
        )
    sender.send(Message("", subject="end", durable=True))


def receive(connection: BlockingConnection, queue: str, directory: Path) -> None:
    receiver = connection.create_receiver(queue)
    while (message := receiver.receive()).subject != "end":
        is_text = isinstance(message.body, str)
        data = message.body.encode() if is_text else bytes(message.body)
        (directory / message.subject).write_bytes(data)
        print(message.subject, "text" if is_text else "bytes", int(message.properties["size"]))
        receiver.accept()
    receiver.accept()


def main(command: str, *pairs: str) -> None:
    connection = BlockingConnection(os.environ["AMQP_URL"], timeout=120)
    for queue, directory in zip(pairs[::2], pairs[1::2], strict=True):
        {"send": send, "receive": receive}[command](connection, queue, Path(directory))
    connection.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
