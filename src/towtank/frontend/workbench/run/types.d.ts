/** A case's result in one run. See `workbench.runs.data`. */
interface CaseStatus {
  run: string;
  suite: string;
  id: string;
  status: Status;
  trials: number;
  passes: number;
  seconds: number;
  happened: Said;
}

interface RunSummary {
  id: string;
  started: string | null;
  seconds: number | null;
  commit: string | null;
  mode: string;
  suites: string[];
  cases: number;
  counts: Partial<Record<Status, number>>;
  complete: boolean;
  passed: boolean;
}

interface StoredRun extends RunSummary {
  gates: Json[];
  results: CaseStatus[];
  set_aside: SetAside[];
}

/** The topic `run`. */
interface RunState {
  state: "starting" | "running" | "stopping" | "stopped" | "done";
  id: string;
  on_save: boolean;
  is_silent: boolean;
  planned: number;
  done: number;
  /** Each is a suite's name and a case's id. */
  running: string[][];
  notices: Said[];
  problem: Problem | null;
}

/** A row of the list: a suite, or one of its cases. */
interface Entry {
  suite: ListedSuite;
  case?: ListedCase;
  /** Its place among the ticked, and its result's among the statuses. */
  key: string;
}
