// Sees what the runtime does not report: its log, invalid shaders, a lost device, and the text behind a bare number.
// Must be loaded before the runtime.
"use strict";

const watched = { log: [], devices: [], uncaptured: [], lost: false, memory: null, abort: () => {} };

for (const level of ["log", "info", "debug", "warn", "error"]) {
  console[level] = (...parts) => watched.log.push(parts.join(" ").replace(/\x1b\[[\d;]*m/g, ""));
}

// After either of these, the promise of a run may never settle.
addEventListener("error", (event) => watched.abort(event.error ?? event.message));
addEventListener("unhandledrejection", (event) => watched.abort(event.reason));

function watchDevices() {
  const requestDevice = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestDevice = async function (...request) {
    const device = await requestDevice.apply(this, request);
    watched.devices.push(device);
    device.addEventListener("uncapturederror", (event) => watched.uncaptured.push(event.error.message));
    device.lost.then(({ message }) => {
      watched.lost = true;
      watched.abort(`the WebGPU device was lost: ${message}`);
    });
    return device;
  };
  GPUAdapter.prototype.requestAdapterInfo ??= async function () { // old releases call it; browsers have removed it
    return this.info;
  };
}

// Firefox looks for finished work only every 100 ms, or when more is submitted, and a slice reads back many tensors.
function hurryReadBacks() {
  const { mapAsync } = GPUBuffer.prototype;
  GPUBuffer.prototype.mapAsync = function (...range) {
    const mapped = mapAsync.apply(this, range);
    const device = watched.devices.at(-1);
    let pending = true;
    (function nudge(pause) {
      if (!pending) return;
      device.queue.submit([]);
      setTimeout(nudge, pause, Math.min(pause + 1, 20));
    })(0);
    return mapped.finally(() => (pending = false));
  };
}

// Finds the runtime's memory, and lets the page keep the compiled module for the next worker.
function watchWebAssembly(compiled) {
  const { instantiate } = WebAssembly;
  const download = fetch;
  if (compiled) self.fetch = async (url, ...rest) => (/\.wasm$/.test(url) ? new Response() : download(url, ...rest));
  WebAssembly.instantiateStreaming = async (source, imports) => {
    const response = await source;
    if (!compiled) postMessage({ compiled: (compiled = await WebAssembly.compileStreaming(response)) });
    const instance = await instantiate(compiled, imports);
    const members = [instance.exports, ...Object.values(imports)].flatMap(Object.values);
    watched.memory = members.find((member) => member instanceof WebAssembly.Memory);
    return { module: compiled, instance };
  };
}

// Runs `work`, and fails with the first WebGPU errors that it caused. The runtime does not: after an invalid shader it
// returns what its buffers held. Given a `report`, so does this, and the errors become the report's `complaint`.
async function strictly(work, report) {
  watched.log = [];
  if (watched.lost) throw "the WebGPU device was lost";
  const scopes = watched.devices.flatMap((device) =>
    ["validation", "internal", "out-of-memory"].map((filter) => (device.pushErrorScope(filter), device)),
  );
  const aborted = new Promise((_, reject) => (watched.abort = reject));
  const [outcome] = await Promise.allSettled([Promise.race([aborted, work()])]);
  const caught = await Promise.all(scopes.map((device) => device.popErrorScope().catch(() => null)));
  const errors = [...caught.filter(Boolean).map((error) => error.message), ...watched.uncaptured.splice(0)];
  if (outcome.status === "rejected") errors.unshift(explain(outcome.reason));
  const text = errors.slice(0, 2).join("\n");
  if (errors.length && (!report || outcome.status === "rejected")) throw text;
  if (errors.length) report.complaint = text;
  return outcome.value;
}

function explain(thrown) {
  if (typeof thrown !== "number") return String(thrown?.message ?? thrown);
  const logged = watched.log.findLast((line) => line.includes("[E:onnxruntime"));
  return exceptionText(thrown) ?? logged?.replace(/^.*?\] /, "") ?? `the runtime threw ${thrown} and gave no reason`;
}

// Old releases throw the address of a C++ exception. Its message is the longest string that the object points to.
function exceptionText(address) {
  const heap = watched.memory?.buffer;
  if (!heap || address % 4 || address < 0 || address + 64 > heap.byteLength) return undefined;
  const texts = [...new Uint32Array(heap, address, 16)].map((pointer) => {
    const bytes = new Uint8Array(heap).slice(pointer, pointer + 4096);
    return new TextDecoder().decode(bytes.subarray(0, Math.max(bytes.indexOf(0), 0)));
  });
  return texts.filter((text) => /^[\n\t -~]{16}/.test(text)).sort((a, b) => b.length - a.length)[0];
}
