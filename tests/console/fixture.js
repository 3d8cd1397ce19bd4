// A browser on the console at $ADMIN_URL, and an AMQP client on the same broker at $AMQP_URL.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import rhea from "rhea";

const { ADMIN_URL, AMQP_URL, CHROMIUM, SCREENSHOTS } = process.env;
const PATIENCE_MS = 60_000;

const browser = await chromium.launch({ executablePath: CHROMIUM });
const { hostname: host, port } = new URL(AMQP_URL);
export const client = rhea
  .create_container({ id: "warehouse" })
  .connect({ host, port, reconnect: false });
client.on("error", () => {});
after(async () => {
  client.close();
  await browser.close();
});

/** A test that also fails on a script error, a policy violation or a request to another origin. */
export function consoleTest(name, body) {
  test(name, { timeout: 5 * PATIENCE_MS }, async () => {
    const page = await browser.newPage({
      baseURL: ADMIN_URL,
      viewport: { width: 1280, height: 800 },
    });
    page.setDefaultTimeout(PATIENCE_MS);
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on(
      "console",
      (line) => /Content Security Policy/i.test(line.text()) && faults.push(line.text()),
    );
    page.on(
      "request",
      (request) => request.url().startsWith(ADMIN_URL) || faults.push(request.url()),
    );
    try {
      await body(page);
      assert.deepEqual(faults, []);
    } catch (error) {
      console.log(name, faults, await page.locator("body").innerText());
      throw error;
    } finally {
      await page.close();
    }
  });
}

/** Saves the page in light and dark, if $SCREENSHOTS names a directory. */
export async function screenshot(page, name) {
  for (const colorScheme of SCREENSHOTS ? ["dark", "light"] : []) {
    await page.emulateMedia({ colorScheme });
    const fullPage = (await page.getByRole("dialog").count()) === 0;
    await page.screenshot({ path: `${SCREENSHOTS}/${name}-${colorScheme}.png`, fullPage });
  }
}

export async function api(method, path, query = {}, body = undefined) {
  const headers = body ? { "content-type": "application/json" } : {};
  const url = `${ADMIN_URL}/api/${path}?${new URLSearchParams(query)}`;
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, text);
  return text && JSON.parse(text);
}

export const depthOf = async (name) => (await api("GET", "queue", { name })).depth;

export async function send(address, ...messages) {
  const sender = client.open_sender(address);
  await once(sender, "sendable");
  for (const message of messages) {
    sender.send({ durable: true, ...message });
    await once(sender, "accepted");
  }
  sender.close();
}

/** Takes one message, and settles it with `outcome`. */
export async function receive(address, outcome = "accept") {
  const receiver = client.open_receiver({ source: address, credit_window: 0, autoaccept: false });
  receiver.add_credit(1);
  const [{ message, delivery }] = await once(receiver, "message");
  delivery[outcome]();
  receiver.close();
  await once(receiver, "receiver_close");
  return message;
}
