// The report's index. `towtank.report.html.page` makes it, and `store.js` links its parts.

interface ReportCase {
  id: string;
  suite: string;
  status: Status;
  weight: number;
  tags: string[];
  description: string;
  source: string;
  variant?: string;
  flaky: boolean;
  rows: Row[];
}

/** A trial, as far as the list and the overview need it. */
interface Row {
  case: number;
  info: ReportCase;
  number: number;
  status: Status;
  /** Its block, and its line there. A case that did not run has none. */
  at?: number[];
  seconds?: number;
  tokens?: number;
  /** What went wrong, in one line. */
  happened?: Said;
  asked?: string;
  tools?: string[];
  checks?: string[];
  soft?: boolean;
  users?: string[];
  misrouted?: string[];
  failure?: Failure;
  /** Who is at fault: "tool:NAME", "agent:NAME" or "test:". */
  subject?: string;
  /** All that the search looks through. */
  words?: string;
}

interface ReportRun {
  id: string;
  title: string;
  status: Status;
  duration: number | null;
  provenance: Json;
  language: string | null;
  phrases: Record<string, string>;
  stages: string[];
  cases: ReportCase[];
  rows: Row[];
  summary: Json;
  gates: Json[];
  gates_wait: boolean;
  searches?: Json[];
  misses?: Json[];
  set_aside?: SetAside[];
  trend: Json[];
  comparison?: Comparison | null;
  findings?: { findings: Finding[]; [key: string]: Json } | null;
}
