// The page's side of the worker, and the graphs that it is given.
"use strict";

// The runtime does not start here, or no longer does, so nothing more can be measured.
class NoRuntime extends Obstacle {}

// A worker that hung took the tensors that it was lent. They are computed again, as after a reload.
class TensorsLost extends Obstacle {}

class Runtime {
  #site;
  #files;
  #compiled;
  #worker = null;
  #held = []; // the files of weights that the worker has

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
  // The feeds are lent and come back, since copies would take as long as the GPU does.
  async run({ weights = [], folder, feeds, ...request }) {
    await this.start();
    const missing = weights.filter((path) => !this.#held.includes(path));
    const arriving = await Promise.all(missing.map(async (path) => [path, await this.#files.bytes(`${folder}/${path}`)]));
    if (request.shipped || missing.length) this.#held = request.shipped ? [] : weights;
    const given = [request.model, ...arriving.map(([, data]) => data), ...feeds.map(([, { data }]) => data)];
    const message = { command: "run", ...request, weights, arriving, feeds: feeds.map(([name, tensor]) => ({ name, ...tensor })) };
    return this.#ask(message, given.flatMap((data) => data?.buffer ?? []), (returned) => {
      returned.forEach((data, place) => (feeds[place][1].data = data));
    });
  }

  stop() {
    this.#worker?.terminate();
    [this.#worker, this.#held] = [null, []];
  }

  async #ask(message, transfer, onReturn) {
    let clock;
    const reply = await new Promise((resolve) => {
      let seconds = 0; // counted only while the page is in front, since a phone that sleeps looks like a hang
      const { timeout } = this.#site;
      clock = setInterval(() => document.hidden || ++seconds < timeout || resolve({ error: `no answer within ${timeout} s` }), 1000);
      this.#worker.onmessage = ({ data }) => resolve(data);
      this.#worker.onerror = (event) => resolve({ error: event.message || "the worker did not load" });
      this.#worker.postMessage(message, transfer);
    }).finally(() => clearInterval(clock));
    if (reply.returned) onReturn(reply.returned);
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
    if (file && !weights.has(file)) weights.set(file, plan.inline && (await files.bytes(`${plan.folder}/${file}`)));
    if (inline.length) pieces.push(weights.get(file).subarray(...inline));
  }
  const model = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  pieces.reduce((offset, piece) => (model.set(piece, offset), offset + piece.length), 0);
  return { model, folder: plan.folder, weights: plan.inline ? [] : [...weights.keys()] };
}
