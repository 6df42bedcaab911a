/** What a person said of a reply, as its file of labels has it. */
interface ReviewLabel {
  human: boolean;
  note: string;
}

/** One reply under one manual or judged check. */
interface ReviewItem {
  suite: string;
  key: string;
  case: string;
  turn: number | null;
  /** Empty for a verdict that is neither low nor in doubt. */
  why: "manual" | "low score" | "doubtful" | "";
  question: string;
  judge: boolean | null;
  score: number | null;
  threshold: number | null;
  reason: Said | null;
  label: ReviewLabel | null;
}

interface ReviewQueue {
  /** Empty if no recent run has anything to review. */
  run: string;
  items: ReviewItem[];
  gates: Json[];
  /** How many answers can be undone. */
  undoable: number;
  /** A label is newer than the run, so its gates may be out of date. */
  is_stale: boolean;
}
