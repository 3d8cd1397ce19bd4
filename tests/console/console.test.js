// An operator's tasks, done in Chromium against a real broker.

import assert from "node:assert/strict";
import { once } from "node:events";
import rhea from "rhea";

import { api, client, consoleTest, depthOf, receive, screenshot, send } from "./fixture.js";

const exact = true;
const click = (scope, role, name) => scope.getByRole(role, { name, exact }).click();
const see = (scope, text) => scope.getByText(text).first().waitFor();
const region = (page, name) => page.getByRole("region", { name, exact });
const dialog = (page) => page.getByRole("dialog").last();
const visit = (page, name, query) => page.goto(`/#${name}?${new URLSearchParams(query)}`);
const openMessage = (page, nth = 0) =>
  page
    .getByRole("button", { name: /^#\d+$/ })
    .nth(nth)
    .click();

const order = (n) => ({
  message_id: `ID:order-${n}`,
  body: JSON.stringify({ order: n, item: "espresso machine", quantity: 2 }),
  application_properties: { region: n % 2 ? "EU" : "US", amount: 120 * n },
});

consoleTest("finds a stuck queue, says why, and shows its message", async (page) => {
  await send("orders.stuck", order(1), order(2), order(3));
  await page.goto("/");
  await see(
    region(page, "Waiting longest").getByRole("row", { name: "orders.stuck" }),
    "no consumer",
  );
  await screenshot(page, "overview");
  await click(page, "link", "orders.stuck");
  await see(region(page, "Why messages wait").getByRole("listitem"), "no consumer");
  await see(region(page, "Messages"), "espresso");
  await screenshot(page, "queue");
  await openMessage(page, 1);
  assert.equal(await dialog(page).locator("pre").textContent(), order(2).body);
  await see(dialog(page), "ID:order-2");
  await see(dialog(page), '"US"');
  await screenshot(page, "message");
  assert.equal(await depthOf("orders.stuck"), 3);
});

consoleTest("retries a dead letter, by keyboard", async (page) => {
  await send("invoices", order(7), order(8));
  await receive("invoices", "reject");
  await receive("invoices", "reject");
  await page.goto("/#queues");
  await page.getByRole("searchbox").pressSequentially("DLQ.inv");
  await see(page, "1–1 of 1");
  await page.getByRole("link", { name: "DLQ.invoices" }).press("Enter");
  await page
    .getByRole("button", { name: /^#\d+$/ })
    .first()
    .press("Enter");
  await see(dialog(page), "Dead letter from invoices");
  await screenshot(page, "dead-letter");
  for (const key of [...Array(3).fill("Shift+Tab"), "Enter", "Tab", "Enter"])
    await page.keyboard.press(key);
  await see(page, "Retried 1 message.");
  assert.equal((await receive("invoices")).body, order(7).body);
  assert.equal(await depthOf("DLQ.invoices"), 1);
});

consoleTest("decodes each JMS body type, and leaves a Java object as bytes", async (page) => {
  const { types, message } = rhea;
  const typed = (kind) => ({
    message_annotations: { "x-opt-jms-msg-type": types.wrap_byte(kind) },
  });
  const long = types.wrap_long(Buffer.from("7fffffffffffffff", "hex"));
  await send(
    "kinds",
    { ...typed(2), body: { size: 3, long } },
    { ...typed(4), body: message.sequence_section(["first", true]) },
    { ...typed(3), body: message.data_section(Buffer.from("PDF\x00\n")) },
    {
      ...typed(1),
      content_type: "application/x-java-serialized-object",
      body: message.data_section(Buffer.from("aced0005", "hex")),
    },
  );
  await visit(page, "queue", { name: "kinds" });
  const shown = {
    map: /"long": 9223372036854775807/,
    stream: /"first",\s+true/,
    bytes: /50 44 46 00 0a +PDF\.\./,
    object: /ac ed 00 05/,
  };
  for (const [index, [kind, body]] of Object.entries(shown).entries()) {
    await openMessage(page, index);
    await dialog(page)
      .getByRole("heading", { name: `Body ${kind}` })
      .waitFor();
    assert.match(await dialog(page).locator("pre").textContent(), body);
    await screenshot(page, `body-${kind}`);
    await page.keyboard.press("Escape");
  }
});

consoleTest("moves, purges and pauses only after a confirmation", async (page) => {
  await send("chores", ...Array.from({ length: 14 }, (_, n) => order(n)));
  await visit(page, "queue", { name: "chores" });
  await click(page, "button", "Next");
  await see(page, '"order":13');
  await click(page, "button", "Purge all");
  await screenshot(page, "confirm");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.equal(await depthOf("chores"), 14);

  await page.getByLabel("Selector").fill("region = 'EU'");
  await click(page, "button", "Browse");
  await click(page, "button", "Move matching");
  await page.getByLabel("Move to").fill("chores.eu");
  await click(dialog(page), "button", "Move");
  await see(page, "Moved 7 messages.");
  assert.deepEqual([await depthOf("chores"), await depthOf("chores.eu")], [7, 7]);

  await page.getByLabel("Selector").clear();
  await click(page, "button", "Browse");
  await click(page, "button", "Purge all");
  await click(dialog(page), "button", "Purge");
  await see(page, "Purged 7 messages.");
  await click(page, "button", "Pause");
  await click(dialog(page), "button", "Pause");
  await page.getByRole("button", { name: "Resume" }).waitFor();
  const { depth, paused } = await api("GET", "queue", { name: "chores" });
  assert.deepEqual({ depth, paused }, { depth: 0, paused: true });
});

consoleTest("tests a route before it is saved, edits it, and sends through it", async (page) => {
  await page.goto("/#routes");
  await click(page, "link", "New route");
  await page.getByLabel("From").fill("sports");
  await page.getByLabel("When").fill("KIND = ");
  await page.getByLabel("To", { exact }).fill("sports.nfl");
  await click(page, "button", "Save");
  await see(region(page, "Rules").getByRole("alert"), /./);
  await page.getByLabel("When").fill("KIND = 'NFL'");
  await click(page, "button", "Add a rule");
  await page.keyboard.type("KIND = 'NBA' AND score > 100");
  await page.getByLabel("To", { exact }).last().fill("sports.nba");
  await page.getByLabel("Properties").fill("KIND = NBA\nscore = 101");
  await click(page, "button", "Test");
  await see(page, "It would go to sports.nba");
  await see(page, "score is 101");
  await screenshot(page, "route");
  assert.ok((await api("GET", "routes")).items.every(({ from }) => from !== "queue://sports"));
  await click(page, "button", "Save");
  await page.getByRole("heading", { name: "Route from sports" }).waitFor();

  await page.getByLabel("To", { exact }).last().fill("sports.basketball");
  await page.getByRole("button", { name: "Move up" }).last().click();
  await Promise.all([page.waitForResponse("**/api/route"), click(page, "button", "Save")]);
  await click(page, "link", "Send a message");
  await page.getByLabel("To", { exact }).fill("sports");
  await page.getByLabel("Body").fill("tip-off");
  await page.getByLabel("Properties").fill('KIND = NBA\nscore = 101\ncode = "42"');
  await click(page, "button", "Send");
  await see(page, "Sent to sports.basketball");
  await screenshot(page, "send");
  const { body, application_properties } = await receive("sports.basketball");
  assert.deepEqual(
    [body, application_properties],
    ["tip-off", { KIND: "NBA", score: 101, code: "42" }],
  );
  await page.goto("/#routes");
  await see(region(page, "queue://sports").getByRole("row").nth(1), "sports.basketball");
  await see(region(page, "queue://payments"), "from the file");
  await screenshot(page, "routes");
});

consoleTest("pages, sorts and searches a long list", async (page) => {
  for (let n = 100; n < 220; n++) await api("PUT", "queue", { name: `shop.${n}` });
  await send("shop.177", order(1));
  await page.goto("/#queues?filter=shop.");
  await click(page, "button", "Next");
  await see(page, "51–100 of 120");
  await see(page, "shop.150");
  await click(page, "button", "Depth");
  await see(page, "1–50 of 120");
  await see(page.getByRole("row").nth(1), "shop.177");
  await page.reload();
  await see(page.getByRole("row").nth(1), "shop.177");
  await screenshot(page, "queues");
});

consoleTest("shows topics, subscriptions and bridges", async (page) => {
  await api(
    "POST",
    "subscriptions",
    {},
    { topic: "prices", name: "audit", client_id: "books", selector: "amount > 100" },
  );
  await send("topic://prices", order(1));
  await page.goto("/#topics");
  await see(page, "prices");
  await screenshot(page, "topics");
  await click(page, "link", "prices");
  await see(page, "amount > 100");
  await screenshot(page, "topic");
  await page.goto("/#subscriptions");
  await see(page, "books");
  await screenshot(page, "subscriptions");
  await click(page, "link", "audit");
  await see(region(page, "Messages"), "espresso");
  await screenshot(page, "subscription");
  await page.goto("/#bridges");
  await see(region(page, "to-hub"), "retrying");
  await see(region(page, "to-hub"), "Connection refused");
  assert.doesNotMatch(await page.content(), /s3cret/);
  await screenshot(page, "bridges");
});

consoleTest(
  "draws rates and depths as they change, and keeps the focus meanwhile",
  async (page) => {
    await api("PUT", "queue", { name: "ticks" });
    await visit(page, "queue", { name: "ticks" });
    await see(region(page, "Depth"), "Waiting 0");
    await page.getByRole("button", { name: "Pause" }).focus();
    const rose = see(region(page, "Messages per second"), /In [1-9]/);
    await send("ticks", ...Array.from({ length: 40 }, (_, n) => order(n)));
    await rose;
    await see(region(page, "Depth"), "Waiting 40");
    assert.equal(await page.locator(":focus").textContent(), "Pause");
    await click(page, "button", "Delete");
    await see(dialog(page), "40 messages");
    await click(dialog(page), "button", "Delete");
    await page.getByRole("heading", { name: "Queues" }).waitFor();
    assert.equal((await api("GET", "queues", { filter: "ticks" })).items.length, 0);
  },
);

consoleTest("closes a connection", async (page) => {
  const { host, port } = client.options;
  const other = rhea.create_container({ id: "packer-3" }).connect({ host, port, reconnect: false });
  await once(other.open_receiver("parcels"), "receiver_open");
  const closed = once(other, "connection_close");
  await page.goto("/#connections");
  await see(page, "packer-3");
  await screenshot(page, "connections");
  await page.getByRole("row", { name: "packer-3" }).getByRole("link").click();
  await see(region(page, "Links"), "parcels");
  await screenshot(page, "connection");
  await click(page, "button", "Close connection");
  await click(dialog(page), "button", "Close");
  await closed;
});

consoleTest("keeps hostile names and contents as text", async (page) => {
  const hostile = `"'><img src=x onerror=alert(1)><script>alert(2)</script>&name=%41+#?/../${"w".repeat(150)}`;
  const properties = {
    [hostile]: hostile,
    JMS_postino_origin: hostile,
    JMS_postino_reason: hostile,
  };
  await send(hostile, { body: hostile, subject: hostile, application_properties: properties });
  await api("POST", "subscriptions", {}, { topic: hostile, name: hostile, client_id: hostile });
  const from = `queue://r${hostile}`;
  await api("PUT", "route", {}, { from, rules: [{ when: "a = '<img src=x>'", to: [hostile] }] });
  const isText = async () => {
    await see(page, hostile);
    assert.equal(
      await page.locator(".content :is(img, script), dialog :is(img, script)").count(),
      0,
    );
    const isWider = await page
      .locator("html")
      .evaluate((html) => html.scrollWidth > html.clientWidth);
    assert.ok(!isWider, `${page.url()} scrolls sideways`);
  };
  for (const [name, query] of [
    ["topics"],
    ["subscriptions"],
    ["routes"],
    ["route", { from }],
    ["queue", { name: `no${hostile}` }],
    ["queues", { filter: "<img" }],
  ]) {
    await page.goto("about:blank");
    await visit(page, name, query);
    await isText();
  }
  await screenshot(page, "hostile-list");
  await click(page, "link", hostile);
  assert.equal(await page.locator("h1", { hasText: "<img" }).textContent(), hostile);
  await openMessage(page);
  assert.equal(await dialog(page).locator("pre").textContent(), hostile);
  await isText();
  await screenshot(page, "hostile-message");
  await click(dialog(page), "button", "Purge");
  await isText();
  await click(dialog(page), "button", "Purge");
  await see(page, "Purged 1 message.");
  assert.equal(await depthOf(hostile), 0);
});
