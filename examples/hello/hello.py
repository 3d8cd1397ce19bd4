import os

from proton import Message
from proton.utils import BlockingConnection

connection = BlockingConnection(os.getenv("AMQP_URL", "amqp://127.0.0.1:5672"))
connection.create_sender("hello").send(Message("Hello from Python", durable=True))
receiver = connection.create_receiver("hello")
print(receiver.receive().body)
receiver.accept()
connection.close()
