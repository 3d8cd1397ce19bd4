// rhea's events as promises, against the broker at $AMQP_URL.

import { on, once } from "node:events";
import rhea from "rhea";

/** Connects without SASL, unless `options` has a username. */
export async function connect(options = {}) {
  const { hostname: host, port } = new URL(process.env.AMQP_URL);
  const connection = rhea.create_container().connect({ host, port, reconnect: false, ...options });
  await once(connection, "connection_open");
  return connection;
}

export async function close(connection) {
  connection.close();
  await once(connection, "connection_close");
}

/** Sends as credit allows, and resolves when the broker has accepted everything. */
export async function send(connection, address, messages) {
  const sender = connection.open_sender(address);
  const accepted = on(sender, "accepted");
  for (const message of messages) {
    while (!sender.sendable()) await once(sender, "sendable");
    sender.send(message);
  }
  for (let count = 0; count < messages.length; count++) await accepted.next();
}

/** Opens a receiver. Its `next()` resolves to the next `{ message, delivery }`. */
export function receive(connection, options) {
  const link = connection.open_receiver(options);
  const events = on(link, "message");
  return { link, next: async () => (await events.next()).value[0] };
}
