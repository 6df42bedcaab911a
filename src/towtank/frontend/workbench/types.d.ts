/** Why the server refused, or why the user's code did not run. */
interface Problem {
  code: string;
  text: Said;
  file: string;
  line: number;
}

/** A key, what it does in words, and the doing. */
type Shortcut = [key: string, label: string, act: () => void];

/** What a view holds while it is shown. All of it ends when the view goes. */
interface Scope {
  watch(topic: string, onValue: (value: Json) => void): void;
  keys(shortcuts: Shortcut[]): void;
  onLeave(end: () => void): void;
}

/** One screen of the workbench, and its tab. */
interface View {
  name: string;
  label(): string;
  icon: string;
  draw(place: Record<string, string>, scope: Scope): Node | Promise<Node>;
}

interface ListedCase {
  id: string;
  line: number;
  tags: string[];
  input: string;
  /** Why it does not run, which may be empty. */
  skip?: string;
}

interface ListedSuite {
  file: string;
  name: string;
  cases: ListedCase[];
  problem?: Problem;
}
