// The list of connections, and the page of one.

import { call, get } from "./api.js";
import { ask } from "./dialog.js";
import {
  addressLink,
  badge,
  box,
  button,
  card,
  facts,
  h,
  heading,
  href,
  link,
  muted,
  update,
} from "./dom.js";
import { count } from "./format.js";
import { pagedList, table } from "./table.js";

/** @param {Api["Connection"]} connection */
const peerOf = ({ peer }) => peer ?? "this broker";

/** @param {Api["Connection"]} connection */
const stateOf = ({ state, tls }) => [
  badge(state, state === "open" ? "good" : "warn"),
  tls && [" ", badge("TLS")],
];

/** @param {View} view */
export function connectionsPage(view) {
  /** @type {Column<Api["Connection"]>[]} */
  const columns = [
    { title: "Peer", sort: "peer", cell: (it) => link("connection", { id: it.id }, peerOf(it)) },
    { title: "Client ID", sort: "client_id", cell: (it) => it.client_id },
    { title: "User", sort: "user", cell: (it) => it.user ?? muted("anonymous") },
    { title: "State", cell: stateOf },
    { title: "Producers", sort: "producers", numeric: true, cell: (it) => count(it.producers) },
    { title: "Consumers", sort: "consumers", numeric: true, cell: (it) => count(it.consumers) },
    { title: "Core", numeric: true, cell: (it) => String(it.core) },
  ];
  return [heading("Connections"), box("card", pagedList(view, "connections", columns))];
}

/** @param {View} view */
export function connectionPage(view) {
  const id = view.params.get("id");
  const [about, links] = [box(""), box("")];
  /** @type {Column<Api["ConnectionDetail"]["links"][number]>[]} */
  const columns = [
    { title: "Role", cell: (it) => it.role },
    { title: "Address", cell: (it) => (it.address ? addressLink(it.address) : muted("none")) },
  ];
  view.live(async () => {
    /** @type {Api["ConnectionDetail"]} */
    const connection = await get("connection", { id });
    update(
      about,
      facts([
        ["Peer", peerOf(connection)],
        ["State", stateOf(connection)],
        ["Client ID", connection.client_id],
        ["User", connection.user ?? muted("anonymous")],
        ["Open transactions", count(connection.transactions)],
        ["Core", String(connection.core)],
      ]),
    );
    update(links, table(columns, connection.links, "It has no links."));
  });
  const effect =
    "Its open transactions roll back, and what it has not acknowledged is delivered again.";
  const close = button("Close connection", () =>
    ask(
      { title: "Close connection", verb: "Close", danger: true },
      h("p", {}, effect),
      async () => {
        await call("DELETE", "connection", { id });
        location.hash = href("connections");
      },
    ),
  );
  return [
    heading(`Connection ${id}`, null, close),
    box("pair", card("Client", about), card("Links", links)),
  ];
}
