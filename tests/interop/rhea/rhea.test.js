// The rhea client on its own.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { test } from "node:test";
import rhea from "rhea";
import { close, connect, receive, send } from "./client.js";

/** A test with a connection and a queue of its own. */
function brokerTest(name, body, options) {
  test(name, { timeout: 60_000 }, async (context) => {
    const connection = await connect(options);
    context.after(() => connection.socket?.destroy());
    await body(connection, randomUUID());
    await close(connection);
  });
}

async function bodies(receiver, count) {
  const received = [];
  while (received.length < count) received.push((await receiver.next()).message.body);
  return received;
}

for (const [handshake, options] of [["without SASL", {}], ["with SASL ANONYMOUS", { username: "anonymous" }]]) {
  brokerTest(`a message arrives unchanged ${handshake}`, async (connection, queue) => {
    const sent = {
      message_id: 7,
      subject: "order",
      application_properties: { yes: true, small: 1, negative: -5, large: 2 ** 40, real: 0.5, text: "città" },
      body: { list: [1, "two", null], bytes: Buffer.from([0, 255]) },
    };
    await send(connection, queue, [sent]);
    const { message } = await receive(connection, queue).next();
    for (const field of Object.keys(sent)) assert.deepEqual(message[field], sent[field]);
  }, options);
}

brokerTest("more messages than the session window arrive in order", async (connection, queue) => {
  const numbers = Array.from({ length: 5000 }, (_, n) => n);
  await send(connection, queue, numbers.map((body) => ({ body, durable: true })));
  assert.deepEqual(await bodies(receive(connection, queue), numbers.length), numbers);
});

brokerTest("a selector compares the unsigned integers that rhea sends", async (connection, address) => {
  await send(connection, address, [-1, 0, 7, 2 ** 40].map((n) => ({ body: n, application_properties: { n } })));
  const receiver = receive(connection, { source: { address, filter: rhea.filter.selector("n > 0") } });
  assert.deepEqual(await bodies(receiver, 2), [7, 2 ** 40]);
});

brokerTest("a released message comes back", async (connection, source) => {
  await send(connection, source, [{ body: "again" }]);
  const receiver = receive(connection, { source, autoaccept: false });
  (await receiver.next()).delivery.release();
  assert.deepEqual(await bodies(receiver, 1), ["again"]);
});

brokerTest("a drain delivers what is there and is answered", async (connection, source) => {
  await send(connection, source, [{ body: "only" }]);
  const receiver = receive(connection, { source, credit_window: 0 });
  await once(receiver.link, "receiver_open");
  receiver.link.add_credit(10);
  receiver.link.drain_credit();
  await once(receiver.link, "receiver_drained");
  assert.deepEqual(await bodies(receiver, 1), ["only"]);
});

brokerTest("a lone topic capability gives every subscriber a copy", async (connection, address) => {
  const terminus = { address, capabilities: "topic" };
  const subscribers = [1, 2].map(() => receive(connection, { source: terminus }));
  await Promise.all(subscribers.map(({ link }) => once(link, "receiver_open")));
  await send(connection, { target: terminus }, [{ body: "news" }]);
  for (const subscriber of subscribers) assert.deepEqual(await bodies(subscriber, 1), ["news"]);
});
