// What is shown lives in the address, as in #trials?status=fail&case=refund&trial=2&step=4, so any view can be linked.

let route = {};

// An address cannot hold half of a surrogate pair, which a name may.
const spelled = (value) => String(value).replace(/\p{Cs}/gu, (half) => `\ufffd${half.charCodeAt(0).toString(16)}`);
const unspelled = (value) => value.replace(/\ufffd(d[89a-f][\da-f]{2})/g, (_, code) => String.fromCharCode(parseInt(code, 16)));

function readRoute() {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  const pairs = [...new URLSearchParams(query)].map(([name, value]) => [name, unspelled(value)]);
  route = { ...Object.fromEntries(pairs), view: view === "trials" ? view : "overview" };
}

function address({ view = "trials", ...rest }) {
  const pairs = Object.entries(rest).flatMap(([name, value]) => (value ? [[name, spelled(value)]] : []));
  const query = String(new URLSearchParams(pairs));
  return `#${view}${query && "?"}${query}`;
}

// Typing and stepping change the address in place, so that Back leaves the view.
function amendRoute(changes) {
  Object.assign(route, changes);
  try {
    history.replaceState(null, "", address(route));
  } catch {
    // A sandboxed frame has no history to change.
  }
}

function placeOf(row) {
  const { id, suite, rows } = row.info;
  const isAmbiguous = run.byId.get(id).length > 1;
  return { case: id, suite: isAmbiguous && suite, trial: rows.length > 1 && row.number, attempt: null, step: null };
}

function routedRow() {
  const rows = findCase(route.case, route.suite)?.rows ?? [];
  return rows.find((row) => row.number === +route.trial) ?? rows.find((row) => row.status !== "pass") ?? rows[0];
}

function caseLink(id, suite, more = {}) {
  const info = findCase(id, suite);
  return info ? h("a", { href: address({ ...placeOf(info.rows[0]), trial: null, ...more }) }, id) : id;
}

const filterLink = (filters, ...content) => h("a", { href: address(filters) }, content);
