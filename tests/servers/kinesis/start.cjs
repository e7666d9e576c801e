// Usage: node start.cjs kinesis-local|kinesalite PORT
// Both take their settings from the environment, under kinesis-local's names.
"use strict";

const path = require("node:path");
require("./preload.cjs");

const [emulator, port] = process.argv.slice(2);
const { env } = process;
const modules = env.LEFTOFF_TEST_KINESIS_MODULES;
if (!modules || !port || !["kinesis-local", "kinesalite"].includes(emulator)) {
  throw new Error("needs an emulator's name, a port and LEFTOFF_TEST_KINESIS_MODULES");
}
const home = path.join(modules, emulator);

const steps = ["CREATE_STREAM", "DELETE_STREAM", "SPLIT_SHARD", "MERGE_SHARDS", "UPDATE_SHARD_COUNT"];
for (const step of steps) {
  env[`${step}_DURATION`] ??= "10ms";
}
env.SHARD_LIMIT ??= "100000";

if (emulator === "kinesalite") {
  /** @param {string} step */
  const milliseconds = (step) => parseInt(String(env[`${step}_DURATION`]), 10);
  require(home)({
    createStreamMs: milliseconds("CREATE_STREAM"),
    deleteStreamMs: milliseconds("DELETE_STREAM"),
    updateStreamMs: milliseconds("SPLIT_SHARD"),
    shardLimit: Number(env.SHARD_LIMIT),
  }).listen(Number(port));
} else {
  env.KINESIS_MOCK_PLAIN_PORT = port;
  // Its TLS listener can't be turned off, so the kernel picks a port for it.
  env.KINESIS_MOCK_TLS_PORT = "0";
  env.KINESIS_MOCK_CERT_PATH = path.join(home, "server.json");
  env.LOAD_DATA_IF_EXISTS = "false";
  env.LOG_LEVEL ??= "WARN";
  require(home);
}
