// Loaded before an emulator, to give it two settings that neither has: an address and a clock.
"use strict";

const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");

const listen = net.Server.prototype.listen;

/**
 * Binds loopback, whatever host was asked for, and says when the port is open.
 * @this {net.Server}
 * @param {...any} args
 * @returns {net.Server}
 */
function listenOnLoopback(...args) {
  const port = Number(typeof args[0] === "object" ? args[0].port : args[0]);
  const callback = args.find((arg) => typeof arg === "function");
  this.once("listening", () => {
    const bound = /** @type {net.AddressInfo} */ (this.address());
    console.log(`listening on ${bound.address}:${bound.port}`);
  });
  return listen.call(this, { host: "127.0.0.1", port }, callback);
}
net.Server.prototype.listen = listenOnLoopback;

// An iterator's five minutes and a stream's day of retention are constants in both emulators. A
// test gets past them by writing to this file how many milliseconds ahead the wall clock runs.
const clockFile = process.env.LEFTOFF_TEST_CLOCK_FILE;
if (clockFile) {
  const ahead = () => Number(fs.readFileSync(clockFile, "utf8"));
  const { now } = Date;
  const { timeOrigin } = performance;
  Date.now = () => now() + ahead();
  globalThis.Date = new Proxy(Date, {
    construct: (target, args) => Reflect.construct(target, args.length ? args : [Date.now()]),
  });
  Object.defineProperty(performance, "timeOrigin", { get: () => timeOrigin + ahead() });

  // Node's own Date header keeps to the real clock.
  const { prototype } = http.ServerResponse;
  prototype.writeHead = new Proxy(prototype.writeHead, {
    apply(target, response, args) {
      response.setHeader("Date", new Date().toUTCString());
      return Reflect.apply(target, response, args);
    },
  });
}
