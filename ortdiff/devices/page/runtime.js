// The page's side of the worker, and the graphs that it is given.
"use strict";

// The runtime does not start here, or no longer does, so nothing more can be measured.
class NoRuntime extends Obstacle {}

class Runtime {
  #site;
  #files;
  #compiled;
  #worker = null;

  constructor(site, files) {
    [this.#site, this.#files] = [site, files];
  }

  async start() {
    if (this.#worker) return;
    const { runtime } = this.#site;
    const [wasm, idle] = [this.#compiled ?? (await this.#files.bytes(runtime.wasm)), await this.#files.bytes(runtime.idle)];
    try {
      // Compiled from bytes, it needs no media type of the host.
      this.#compiled ??= await WebAssembly.compile(wasm);
      if (!(await defaultAdapter())) throw new Error("the browser no longer offers WebGPU");
      this.#worker = new Worker("page/worker.js");
      await this.#ask({ command: "start", runtime, compiled: this.#compiled, idle }, []);
    } catch (error) {
      throw new NoRuntime(error.message);
    }
  }

  // After a failure the runtime may be unable to open another session, so the next run gets a new one.
  async run(request) {
    await this.start();
    const given = request.model ? [request.model, ...request.weights.map(({ data }) => data)] : [];
    return this.#ask({ command: "run", ...request }, given.map(({ buffer }) => buffer));
  }

  stop() {
    this.#worker?.terminate();
    this.#worker = null;
  }

  async #ask(message, transfer) {
    let clock;
    const reply = await new Promise((resolve) => {
      let seconds = 0; // counted only while the page is in front, since a phone that sleeps looks like a hang
      const { timeout } = this.#site;
      clock = setInterval(() => document.hidden || ++seconds < timeout || resolve({ error: `no answer within ${timeout} s` }), 1000);
      this.#worker.onmessage = ({ data }) => resolve(data);
      this.#worker.onerror = (event) => resolve({ error: event.message || "the worker did not load" });
      this.#worker.postMessage(message, transfer);
    }).finally(() => clearInterval(clock));
    if (!reply.error) return reply;
    this.stop();
    throw new Error(reply.error);
  }
}

// Protobuf merges messages that are laid end to end, so any list of a plan's parts is a model.
async function assemble(plan, graphs, numbers, files) {
  const [pieces, weights] = [[], new Map()];
  for (const number of new Set(numbers)) {
    const [start, end, file, ...inline] = plan.parts[number];
    pieces.push(graphs.subarray(start, end));
    if (file && !weights.has(file)) weights.set(file, await files.bytes(`${plan.folder}/${file}`));
    if (inline.length) pieces.push(weights.get(file).subarray(...inline));
  }
  const model = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  pieces.reduce((offset, piece) => (model.set(piece, offset), offset + piece.length), 0);
  return { model, weights: plan.inline ? [] : [...weights].map(([path, data]) => ({ path, data })) };
}
