// Keeps a Node.js program that a scripted agent has started offline, as sitecustomize.py does a Python one.
// Node loads this from NODE_OPTIONS. Every TCP client, `fetch` too, ends in `Socket.connect`.
"use strict";

const net = require("net");
const os = require("os");

const { proxy, allowed = ["*"] } = JSON.parse(process.env.TOWTANK_OFFLINE || "{}");
const patterns = allowed.map((glob) => new RegExp(`^${glob.replace(/\./g, "\\.").replace(/\*/g, ".*")}$`));
const connect = net.Socket.prototype.connect;

/** The arguments are (options), (port, host) or (path). Node's own callers pass them as one array. */
function hostIn(args) {
  const [first, second] = args.flat();
  let host = second;
  if (first && typeof first === "object") host = first.path ? "" : first.host;
  return typeof host === "string" ? host.toLowerCase().replace(/\.$/, "") : "";
}

function mayReach(host) {
  const isLoopback = net.isIPv4(host) && host.startsWith("127.");
  if (isLoopback || ["", "::", os.hostname().toLowerCase()].includes(host)) return true;
  return patterns.some((pattern) => pattern.test(host));
}

/** The proxy makes the refusal an error of the trial, before it answers. */
function tellProxy(host, done) {
  const { hostname, port, username, password } = new URL(proxy);
  const user = Buffer.from(`${username}:${password}`).toString("base64");
  const target = net.isIPv6(host) ? `[${host}]` : host;
  const socket = net.connect(Number(port), hostname);
  socket.on("error", () => {});
  socket.on("close", done).resume();
  socket.write(`CONNECT ${target}:0 HTTP/1.1\r\nproxy-authorization: Basic ${user}\r\n\r\n`);
}

net.Socket.prototype.connect = function (...args) {
  const host = hostIn(args);
  if (mayReach(host)) return connect.apply(this, args);
  const error = new Error(`towtank refused a connection to ${host}, since the agent is under a script or replay`);
  // What the program writes meanwhile is then queued, and does not fail with an error of its own.
  this.connecting = true;
  tellProxy(host, () => this.destroy(error));
  return this;
};
