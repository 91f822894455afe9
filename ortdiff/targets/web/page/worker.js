// Holds the runtime and does one request at a time.
"use strict";

importScripts("wire.js", "watch.js", "weights.js", "session.js");

const sessions = new Map();
const address = (path) => new URL(path, location.href).href;

async function chooseAdapter(wanted, seconds) {
  if (!navigator.gpu) throw "this browser has no WebGPU, or the page was not opened as 127.0.0.1 or localhost";
  const requestAdapter = navigator.gpu.requestAdapter.bind(navigator.gpu);
  const names = new Set();
  const fastest = { powerPreference: "high-performance" }; // twice: a new Chromium on NVIDIA first answers with null
  const choices = [fastest, fastest, { powerPreference: "low-power" }, { forceFallbackAdapter: true }];
  for (const choice of choices) {
    const silence = new Promise((resolve) => setTimeout(resolve, 1000 * seconds, "silence"));
    const adapter = await Promise.race([requestAdapter(choice), silence]);
    if (adapter === "silence") throw "the browser's GPU process does not answer";
    if (!adapter) continue;
    const name = adapterName(adapter.info);
    names.add(name);
    if (name.toLowerCase().includes((wanted ?? "").toLowerCase())) {
      navigator.gpu.requestAdapter = () => requestAdapter(choice);
      const software = Boolean(adapter.info.isFallbackAdapter ?? adapter.isFallbackAdapter);
      return { adapter: name, f16: adapter.features.has("shader-f16"), software };
    }
  }
  throw names.size ? `no adapter matches '${wanted}'; the browser has: ${[...names].join("; ")}` : "the browser has no WebGPU adapter";
}

function adapterName({ vendor, architecture, description, isFallbackAdapter }) {
  if (architecture === "swiftshader") return "SwiftShader";
  const unnamed = isFallbackAdapter ? "software adapter" : "unnamed adapter"; // Firefox tells no more
  return description || `${vendor} ${architecture}`.trim() || unnamed;
}

function browserName() {
  const agent = navigator.userAgent;
  const names = [["Edge", /Edg\w*\/(\d+)/], ["Firefox", /Firefox\/(\d+)/], ["Chromium", /Chrome\/(\d+)/], ["Safari", /Version\/([\d.]+)/]];
  const [name, pattern] = names.find(([, pattern]) => pattern.test(agent)) ?? [];
  return name ? `${name} ${agent.match(pattern)[1]}` : agent;
}

async function start(request, report, { lasting }) {
  keptFiles = lasting.keptFiles;
  provider = request.provider;
  report.browser = browserName();
  if (provider === "webgpu") {
    Object.assign(report, await chooseAdapter(request.adapter, request.patience));
    watchDevices();
    if (report.browser.startsWith("Firefox")) hurryReadBacks();
  } else {
    Object.assign(report, { adapter: "WebAssembly", f16: true });
  }
  watchWebAssembly(lasting.compiled);
  importScripts(`runtime/${request.bundle}`);
  ort.env.wasm.wasmPaths = address("runtime/");
  ort.env.wasm.numThreads = 1;
  report.version = ort.env.versions?.web ?? "";
  // This session stays open and idle: with its last session the runtime drops its device and its shaders.
  const verbose = { logSeverityLevel: 0 };
  sessions.set("idle", await strictly(() => createSession(request.model, request.options, verbose, report)));
  const isPlaced = watched.log.some((line) => /placed on \[(Js|WebGpu)/.test(line));
  if (provider === "webgpu" && !isPlaced) throw "this build does not run on WebGPU";
}

async function run(request, report, { number }) {
  report.loaded = !request.open;
  let session = sessions.get(request.session);
  const outputs = await strictly(async () => {
    if (request.open) {
      await session?.release();
      session = await Session.open(request.model, request.open, address(`${number}/`), report);
      if (request.session !== null) sessions.set(request.session, session);
      report.loaded = true;
    }
    report.placements = watched.log.filter((line) => line.includes("VerifyEachNodeIsAssignedToAnEp"));
    return session.run(request.tensors, request.wanted, request.carry);
  }, report);
  if (request.release) sessions.delete(request.session);
  if (!sessions.has(request.session)) await session.release();
  return outputs;
}

onmessage = async ({ data: message }) => {
  const report = { loaded: true };
  let body;
  try {
    const request = unpack(await (await fetch(`${message.number}/request`)).arrayBuffer());
    body = pack(report, await { start, run }[message.command](request, report, message));
  } catch (error) {
    body = pack({ ...report, error: explain(error) || "the runtime failed and gave no reason", lost: watched.lost });
  }
  await fetch(`${message.number}/result`, { method: "POST", body });
  discarded(body.size);
};
