/** An unsaved change to a case or a file. `workbench/editor/edits.py` has the same shape. */
interface Edit {
  suite: string;
  file: string;
  kind: "case" | "new" | "file";
  index?: number;
  original?: string;
  original_value?: Json;
  /** Null for a new case that has only been in the form. */
  text: string | null;
  /** Null while the text is being edited. */
  value: Json;
}

/** The keys that lead to a value inside a case. */
type KeyPath = (string | number)[];

/** What the suite makes of an edit. */
interface Tried {
  text: string | null;
  value: Json;
  /** The edit could be put in the file, even if the suite then refuses it. */
  applied?: boolean;
  ids: string[];
  problem: (Problem & { row?: number; path?: KeyPath }) | null;
  notices: Said[];
  saved?: Edit;
}

/** A check that a drafted case could have. */
interface Proposal {
  kind: "suspect" | "keep" | "forbid";
  check: Json;
  turn: number | null;
  about: string;
  ticked: boolean;
  reason: Said;
  step: number | null;
}

/** A case made from what happened, before its checks are chosen. */
interface Drafted {
  suite: string;
  value: Json;
  proposals: Proposal[];
  steps: Step[];
  is_live?: boolean;
}

/** How the parts of the form report a change. `reshaped` also draws the form anew. */
interface FormEvents {
  changed(): void;
  reshaped(focus?: KeyPath): void;
}
