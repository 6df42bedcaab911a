// The shapes of what Python hands to the page. `towtank.report.html.data` makes them.

// biome-ignore lint/suspicious/noExplicitAny: what an agent sent may have any shape.
type Json = any;

/** One of towtank's sentences. It is a plain string where the languages agree. */
type Said = string | { en: string; zh: string };

/** What `h` takes as content. Null, booleans and "" are left out. */
type Child = Node | Said | number | boolean | null | undefined | Child[];

type Status = "pass" | "fail" | "error" | "unknown";

/** See `core.trace.Step`. A field that has its default is absent. */
interface Step {
  id: number;
  kind: string;
  name?: string;
  input?: Json;
  output?: Json;
  error?: string | null;
  parent?: number | null;
  session?: string;
  turn?: number;
  agent?: string;
  start?: number | null;
  end?: number | null;
  usage?: Json;
  served_by?: string;
  inferred?: boolean;
  meta?: Json;
  sent?: Json;
  /** The lists that `unpool` has yet to expand. */
  pooled?: string[][];
}

interface Verdict {
  status: Status;
  check: string;
  reason: Said;
  /** The reason's first line is what was expected, and the rest is what was found. */
  expects?: boolean;
  step?: number;
  turn?: number;
  soft?: boolean;
  source?: string;
  data?: Json;
}

/** Where a trial first went wrong. */
interface Failure {
  kind: string;
  stage: string;
  tool: string;
  agent: string;
  step: number | null;
}

/** One attempt at a trial. */
interface Attempt {
  number: number;
  status: Status;
  checks: Verdict[];
  problems: Verdict[];
  warnings: Said[];
  duration: number;
  usage: Json;
  /** What the agent printed. */
  output: string;
  failure: Failure | null;
  trace: { steps: Step[]; pool?: Json[] };
}

interface Finding {
  id: string;
  kind: string;
  case: string;
  reason: Said;
  how: Said[];
  accepted: boolean;
  harm: string;
  place: string;
  setting: string;
  /** What the user's code should do. */
  remedy?: Said | null;
  default: boolean;
  /** The change to the application after which a default would do harm. */
  matters_if?: Said | null;
  also: Finding[];
  /** The command that finds it again. */
  again?: string;
  /** Those of the trial that shows it, without the models' requests. */
  steps?: Step[];
  /** The one of them that is to blame. */
  step?: number | null;
}

interface DiffLine {
  sign: string;
  text: string;
  /** The ranges that changed, in code points. */
  marks: number[][];
}

/** See `analysis.comparison.Comparison.record`. */
interface Comparison {
  verdict: "passed" | "failed" | "undecided";
  reason: Said;
  a: Json;
  b: Json;
  paired: number;
  p_value: number;
  test: string;
  significant: boolean;
  regressed: string[];
  fixed: string[];
  added: string[];
  removed: string[];
  skipped: string[];
  known_failures: string[];
  unfinished: string[];
  suspects: Json[];
  measures: Record<string, Json>;
  concentrations: Json[];
  cases: Json[];
  prompt_changes: Json[];
}

/** A case that is skipped, or known to fail. */
interface SetAside {
  id: string;
  suite: string;
  outcome: Said;
  reason: string;
  now_passes: boolean;
}
