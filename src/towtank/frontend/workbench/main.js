// The workbench's page. A view is added here, and nowhere else.

import { runView } from "./run/view.js";
import { startShell } from "./shell.js";

const VIEWS = [
  // In the order of their tabs.
  runView,
];

await startShell(VIEWS);
