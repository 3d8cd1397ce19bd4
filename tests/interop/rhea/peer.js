// The rhea side of test_exchange.py, which describes the commands.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import rhea from "rhea";
import { close, connect, receive, send } from "./client.js";

async function sendFiles(connection, queue, directory) {
  const messages = readdirSync(directory).sort().map((subject) => {
    const data = readFileSync(join(directory, subject));
    const body = subject.endsWith(".txt") ? data.toString() : rhea.message.data_section(data);
    return { subject, body, durable: true, application_properties: { size: data.length } };
  });
  await send(connection, queue, [...messages, { subject: "end", body: "", durable: true }]);
}

async function receiveFiles(connection, queue, directory) {
  const receiver = receive(connection, queue);
  for (;;) {
    const { subject, body, application_properties: properties } = (await receiver.next()).message;
    if (subject === "end") return;
    const isText = typeof body === "string";
    writeFileSync(join(directory, subject), isText ? body : body.content);
    console.log(subject, isText ? "text" : "bytes", String(properties.size));
  }
}

const [command, ...pairs] = process.argv.slice(2);
const connection = await connect();
for (let i = 0; i < pairs.length; i += 2) {
  await { send: sendFiles, receive: receiveFiles }[command](connection, pairs[i], pairs[i + 1]);
}
await close(connection);
