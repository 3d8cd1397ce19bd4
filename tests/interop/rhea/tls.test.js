// rhea over TLS. The broker has the users of users.toml, and $CERTIFICATES holds the files.

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { close, connect, receive, send } from "./client.js";

const file = (name) => readFileSync(`${process.env.CERTIFICATES}/${name}`);
const logins = {
  "a password": { username: "alice", password: "sesame" },
  "a certificate": { cert: file("alice.pem"), key: file("alice.key"), enable_sasl_external: true },
};

for (const [what, login] of Object.entries(logins)) {
  for (const maxVersion of ["TLSv1.2", "TLSv1.3"]) {
    test(`alice sends and receives with ${what} over ${maxVersion}`, { timeout: 60_000 }, async (context) => {
      const connection = await connect({ transport: "tls", ca: file("ca.pem"), maxVersion, ...login });
      context.after(() => connection.socket?.destroy());
      assert.equal(connection.socket.getProtocol(), maxVersion);
      const [queue, body] = [`secret.${randomUUID()}`, randomBytes(1 << 20)];
      await send(connection, queue, [{ body, durable: true }]);
      assert.deepEqual((await receive(connection, queue).next()).message.body, body);
      await close(connection);
    });
  }
}
