// Holds onnxruntime-web, and runs what the page sends. The page ends this worker to stop a hang or to free its memory.
"use strict";

importScripts("watch.js", "wire.js", "session.js");

const sessions = new Map();
const held = new Map(); // files of weights, since the next chunk mostly needs the same
const discarded = () => {}; // session.js tells of garbage, which an ordinary page cannot have collected

async function start({ runtime, compiled, idle }) {
  watchDevices();
  if (navigator.userAgent.includes("Firefox")) hurryReadBacks();
  watchWebAssembly(compiled);
  const address = (path) => new URL(`../${path}`, location.href).href;
  importScripts(address(runtime.bundle));
  ort.env.wasm.numThreads = 1;
  ort.env.wasm.wasmPaths = runtime.loader ? { mjs: address(runtime.loader), wasm: address(runtime.wasm) } : address("runtime/");
  // This session stays open and idle: with its last session the runtime drops its device and its shaders.
  provider = "webgpu";
  sessions.set("idle", await strictly(() => createSession(idle, {}, { logSeverityLevel: 0 }, {})));
  if (!watched.log.some((line) => /placed on \[(Js|WebGpu)/.test(line))) throw "the runtime could not use WebGPU";
  return {};
}

function holdOnly(paths) {
  for (const [path, data] of held) {
    if (!paths.includes(path) && held.delete(path)) data.buffer.transfer?.(0);
  }
}

async function open({ model, weights, arriving, backend, shipped, providerOptions }) {
  provider = backend;
  if (arriving.length) holdOnly(weights);
  for (const [path, data] of arriving) held.set(path, data);
  const options = { externalData: weights.map((path) => ({ path, data: held.get(path) })), logSeverityLevel: 2 };
  if (shipped) {
    Object.assign(options, { graphOptimizationLevel: shipped.optimization, extra: nested(shipped.entries) });
    if (Object.keys(shipped.dimensions).length) options.freeDimensionOverrides = shipped.dimensions;
    if (shipped.capture) Object.assign(options, { enableGraphCapture: true, preferredOutputLocation: "gpu-buffer" });
  } else {
    // In parallel mode no tensor takes over another's buffer. Only the verbose log says where nodes run.
    Object.assign(options, { graphOptimizationLevel: "disabled", executionMode: "parallel" });
    if (backend === "webgpu") options.logSeverityLevel = 0;
  }
  const runtime = await createSession(model, backend === "webgpu" ? providerOptions : {}, options, {});
  if (shipped) holdOnly([]);
  return new Session(runtime, Boolean(shipped?.capture), 0);
}

// Without a model, it runs the last one that was shipped again.
async function run(request) {
  return strictly(async () => {
    if (request.model) await sessions.get("shipped")?.release();
    const session = request.model ? await open(request) : sessions.get("shipped");
    const log = watched.log.filter((line) => line.includes("VerifyEachNodeIsAssignedToAnEp"));
    const tensors = await session.run(request.feeds, request.wanted, {});
    if (request.shipped) sessions.set("shipped", session);
    else await session.release();
    for (const tensor of Object.values(tensors)) {
      const { buffer, byteOffset, length } = tensor.data;
      if (tensor.type === "float16") tensor.data = new Uint16Array(buffer, byteOffset, length);
    }
    return { tensors, log: log.map((line) => line.slice(line.indexOf("VerifyEachNodeIsAssignedToAnEp"))) };
  });
}

onmessage = async ({ data: request }) => {
  const work = { start, run }[request.command](request);
  const reply = await work.catch((error) => ({ error: explain(error) || "the runtime failed and gave no reason" }));
  const returned = request.feeds?.map(({ data }) => data);
  const arrays = [...(returned ?? []), ...Object.values(reply.tensors ?? {}).map(({ data }) => data)];
  postMessage({ ...reply, returned }, [...new Set(arrays.flatMap((data) => data.buffer ?? []))]);
};
