// The workbench's page. A view is added here, and nowhere else.

import { casesView } from "./editor/view.js";
import { historyView } from "./history/view.js";
import { reviewView } from "./review/view.js";
import { runView } from "./run/view.js";
import { searchView } from "./search/view.js";
import { startShell } from "./shell.js";
import { talkView } from "./talk/view.js";

const VIEWS = [
  // In the order of their tabs.
  runView,
  talkView,
  casesView,
  reviewView,
  searchView,
  historyView,
];

await startShell(VIEWS);
