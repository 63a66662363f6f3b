// Loaded into the application by surveygate. Node's HTTP clients ignore proxy variables, so their sockets are connected
// to the proxy for an intercepted host, and any other host is recorded.
// Other sockets, such as a database's, are not affected.
const channels = require("node:diagnostics_channel");
const http = require("node:http");
const net = require("node:net");

const proxyAddress = { host: "127.0.0.1", port: Number(process.env.SURVEYGATE_CAPTURE_PORT) };
const interceptedHosts = (process.env.SURVEYGATE_INTERCEPTED_HOSTS ?? "").split(" ");
const passthroughPath = process.env.SURVEYGATE_PASSTHROUGH_FILE;
let isNextSocketHttp = false;

function isIntercepted(host, port) {
  const names = ["*", host, `${host}:${port}`, `[${host}]:${port}`];
  return (
    (host === proxyAddress.host && port === proxyAddress.port) ||
    interceptedHosts.some((pattern) => names.includes(pattern) || (pattern[0] === "." && host.endsWith(pattern)))
  );
}

// fetch, and any other copy of undici, publishes this event immediately before it connects.
channels.subscribe("undici:client:beforeConnect", () => {
  isNextSocketHttp = true;
  queueMicrotask(() => (isNextSocketHttp = false));
});

// node:http and node:https, and so axios, got and node-fetch.
const { createSocket } = http.Agent.prototype;
http.Agent.prototype.createSocket = function (...args) {
  isNextSocketHttp = true;
  try {
    return createSocket.apply(this, args);
  } finally {
    isNextSocketHttp = false;
  }
};

const { connect } = net.Socket.prototype;
net.Socket.prototype.connect = function (...args) {
  if (!isNextSocketHttp) return connect.apply(this, args);
  isNextSocketHttp = false;
  const [options, listener] = Array.isArray(args[0]) ? args[0] : args;
  const host = (options.host ?? "localhost").toLowerCase();
  if (options.path) return connect.apply(this, args); // a Unix socket
  if (isIntercepted(host, Number(options.port))) return connect.call(this, { ...options, ...proxyAddress }, listener);
  try {
    require("node:fs").appendFileSync(passthroughPath, `${host} ${options.port}\n`);
  } catch {} // the process may lack the permission
  return connect.apply(this, args);
};
