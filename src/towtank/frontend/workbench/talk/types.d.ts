/** Where a fork starts. See `workbench.talk.sources.Origin`. */
interface ForkOrigin {
  talk?: string;
  run?: string;
  suite?: string;
  case?: string;
  trial?: number;
  log?: string;
  entry?: string;
  step?: number;
}

interface ListedTalk {
  id: string;
  suite: string;
  model: "played" | "live";
  state: "starting" | "ready" | "working" | "waiting" | "ended";
  started: string;
  origin: ForkOrigin | null;
  title?: string;
}

/** See `workbench.talk.job`. */
interface Talk extends ListedTalk {
  unheld: boolean;
  is_remote?: boolean;
  /** The step of the original at which it parts. */
  forked_at: number | null;
  trace: { steps: Step[] };
  agents: string[];
  questions: CallQuestion[];
  departures: { step: number; text: Said; ends_replay: boolean }[];
  problems: Problem[];
  warnings: Said[];
  printed: string;
}

/** A call that waits. See `commands.talk.suggestions`. */
interface CallQuestion {
  step: number;
  can_be_real: boolean;
  is_fork: boolean;
  /** The same call in the trace that was forked. */
  original: number | null;
  faults: { name: string; needs_answer: boolean }[];
  results?: ValueForm[];
  may_only_read?: boolean;
  tools?: { name: string; description: string; form: ValueForm }[];
  forced?: string | null;
  structured?: ValueForm | null;
  text?: string;
  calls?: { name: string; form: ValueForm }[];
}

interface ValueForm {
  value: Json;
  fields: ValueField[];
}

interface ValueField {
  path: string[];
  type: string | null;
  required: boolean;
  description?: string;
  enum?: Json[];
}

/** A part of a form. `read` gives undefined, and shows why, if what was typed will not do. */
interface FormPart {
  node: HTMLElement;
  read(): Json;
}
