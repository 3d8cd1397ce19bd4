// Types for the scripts' JSDoc. scripts/lint generates the API's from openapi.json.

type Api = import("../../../target/suites/console-api.d.ts").components["schemas"];

/** What may go into an element. A string is always text. */
type Child = Node | string | false | null | undefined | Child[];

/** Query parameters. Empty ones are left out. */
type Query = Record<string, string | number | null | undefined>;

/** What a page is given. */
interface View {
  params: URLSearchParams;
  /** Runs `refresh` now and again until the user leaves. The result runs it at once. */
  live(refresh: () => Promise<void>): () => Promise<void>;
}

/** A queue, topic or subscription, as the API addresses it. */
interface Place {
  kind: "queue" | "topic" | "subscription";
  query: Query;
  name: string;
}

interface Column<Row> {
  title: string;
  cell(row: Row): Child;
  /** The API's key, if it can sort by this. */
  sort?: string;
  numeric?: boolean;
}

interface Bridge {
  name: string;
  from: string;
  from_url: string | null;
  to: string;
  to_url: string | null;
  selector: string | null;
  state: "connecting" | "running" | "blocked" | "retrying";
  last_error: string | null;
  forwarded: number;
  rejected: number;
  looped: number;
  in_flight: number;
  failures: number;
}

interface JSON {
  rawJSON?(text: string): unknown;
}
