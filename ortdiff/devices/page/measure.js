// The test itself. Each model runs as shipped. Then WebAssembly goes through it a chunk of nodes at a time, and WebGPU
// runs every node of the chunk from WebAssembly's tensors. Each step is stored when it is done, so a reload skips it.
"use strict";

const WITNESS_ELEMENTS = 4096; // of a witness's output that is too large to keep whole
const ARITHMETIC_MILLISECONDS = 60_000; // it takes a moment, and the test can do without it

class Measurement {
  #site;
  #device;
  #store;
  #journal;
  #files;
  #runtime;
  #tell;
  #witnesses;
  #done = 0;

  constructor(site, device, store, journal, files, tell) {
    [this.#site, this.#device, this.#store, this.#journal, this.#files, this.#tell] = [site, device, store, journal, files, tell];
    this.#runtime = new Runtime(site, files);
  }

  async run() {
    this.#witnesses = (await this.#store.load("witnesses")) ?? [];
    let before = 0; // the nodes of the sets that are done
    try {
      await this.#once("arithmetic", () =>
        this.#journal.attempt("arithmetic", "a check of basic arithmetic", 1, () =>
          Promise.race([measureArithmetic(this.#site.arithmetic), pause(ARITHMETIC_MILLISECONDS)]),
        ),
      );
      for (const [number, { plan: path }] of this.#site.models.entries()) {
        const plan = JSON.parse(new TextDecoder().decode(await this.#files.bytes(path)));
        const graphs = await this.#files.bytes(`${plan.folder}/${plan.graphs}`);
        const model = { number, plan, assemble: (parts) => assemble(plan, graphs, parts, this.#files) };
        await this.#once(`${number}/shipped`, () => this.#ship(model));
        for (const [place, set] of plan.sets.entries()) {
          await this.#once(`${number}/${place}`, () => this.#walk(model, set, `${number}/${place}`, before));
          before += set.chunks.reduce((sum, { checks }) => sum + checks.length, 0);
        }
      }
    } finally {
      this.#runtime.stop();
    }
  }

  async #once(step, work) {
    try {
      if (!(await this.#store.get(step))) await this.#store.save(step, (await work()) ?? null);
    } catch (error) {
      if (!(error instanceof TensorsLost)) throw error;
      await this.#once(step, work);
    }
  }

  async #feeds({ plan }, set) {
    const { tensors } = unpack((await this.#files.bytes(`${plan.folder}/${set.feeds}`)).buffer);
    // Each in a buffer of its own, since a message copies the whole of that. An upload to the GPU reads the padding too.
    const apart = ({ buffer, byteOffset, byteLength, length, constructor }) =>
      new constructor(buffer.slice(byteOffset, byteOffset + byteLength + padding(byteLength)), 0, length);
    return new Map(tensors.map(({ name, type, dims, data }) => [name, { type, dims, data: data.buffer ? apart(data) : data }]));
  }

  async #run(model, backend, { parts, inputs, outputs }, values, shipped) {
    const feeds = inputs.map((name) => [name, intact(values.get(name))]);
    const graph = parts && (await model.assemble(parts));
    return this.#runtime.run({ ...graph, backend, feeds, wanted: outputs, shipped, providerOptions: model.plan.provider_options });
  }

  // The input sets in order on one session, as in an application.
  async #ship(model) {
    const { number, plan } = model;
    this.#tell("Running the whole model");
    this.#runtime.stop();
    await this.#journal.attempt(`${number}/shipped`, "the run of the whole model", 2, async () => {
      for (const [place, { shipped, ...set }] of plan.sets.entries()) {
        const isOpen = String(shipped.parts) === String(plan.sets[place - 1]?.shipped.parts);
        const graph = isOpen ? { ...shipped, parts: null } : shipped;
        const { tensors } = await this.#run(model, "webgpu", graph, await this.#feeds(model, set), plan.session);
        await this.#store.put(`${number}/${place}/shipped`, pack({}, tensors));
      }
    });
    this.#runtime.stop(); // its memory never shrinks, and its shaders and buffers must not reach the nodes
  }

  async #walk(model, set, key, before) {
    this.#done = before;
    const values = await this.#feeds(model, set);
    let stopped = null;
    for (const [place, chunk] of set.chunks.entries()) {
      const step = `${key}/${place}`;
      this.#tell("Checking each step of the model", this.#done);
      const isDone = await this.#store.get(step);
      const wanted = await this.#journal.attempt(`${step}/cpu`, `${named(chunk.checks)} on the processor`, 2, () =>
        this.#onCpu(model, chunk, values, isDone ? [] : chunk.checks),
      );
      if (!wanted) {
        values.clear();
        stopped = this.#journal.errorsOf(`${step}/cpu`).at(-1);
        break;
      }
      if (!isDone) await this.#store.save(step, await this.#onGpu(model, chunk, step, values, wanted));
      for (const name of chunk.drop) {
        release(values.get(name));
        values.delete(name);
      }
      this.#done += chunk.checks.length;
    }
    values.forEach(intact);
    return { stopped, ...(await shippedOutputs(this.#site, this.#store, key, values, set.units)) };
  }

  // Between float16 nodes the CPU carries float32, so those run again, each from the very tensors that WebGPU will get.
  async #onCpu(model, chunk, values, checks) {
    const { tensors } = await this.#run(model, "wasm", chunk, values);
    for (const [name, tensor] of Object.entries(tensors)) values.set(name, tensor);
    const halves = checks.filter((check) => check.half && this.#canRun(check));
    const again = halves.length ? (await this.#run(model, "wasm", cutGraph(halves), values)).tensors : {};
    return (check) => check.outputs.map(({ name, alias }) => again[alias] ?? intact(values.get(name)));
  }

  // Without shader-f16 the runtime computes garbage, and not always an error.
  #canRun(check) {
    return !check.half || this.#device.adapter.features.includes("shader-f16");
  }

  // All nodes in one graph. If that fails, each alone.
  async #onGpu(model, chunk, step, values, wanted) {
    const checks = chunk.checks.filter((check) => this.#canRun(check));
    const witnesses = this.#witnesses;
    const record = (check, got) => {
      const inputs = check.inputs.map((name) => intact(values.get(name)));
      const found = recordOf(check, inputs, got, wanted(check), this.#site.samples);
      this.#consider(step, check, found, (room) => recordOf(check, inputs, got, wanted(check), WITNESS_ELEMENTS, room));
      got?.forEach(release);
      return { check: chunk.checks.indexOf(check), ...found };
    };
    const attempt = (name, group) =>
      this.#journal.attempt(name, named(group), 1, async () => {
        const { tensors, log } = await this.#run(model, "webgpu", cutGraph(group), values);
        return { log, nodes: group.map((check) => record(check, check.outputs.map(({ alias }) => tensors[alias]))) };
      });

    const runs = checks.length ? [await attempt(step, checks)].filter(Boolean) : [];
    for (const [place, check] of (runs.length ? [] : checks).entries()) {
      this.#tell("Checking each step of the model", this.#done + place);
      const alone = `${step}/${chunk.checks.indexOf(check)}`;
      const run = await attempt(alone, [check]);
      runs.push(run ?? { log: [], nodes: [{ ...record(check, null), error: this.#journal.errorsOf(alone).at(-1) }] });
      if (!run) await this.#store.save(`${step}/so-far`, runs); // the browser may now withhold the GPU
    }
    if (witnesses !== this.#witnesses) await this.#store.save("witnesses", this.#witnesses);
    return runs;
  }

  // Witnesses are the nodes whose tensors go home: those in front of a boundary, and the worst of each op type.
  #consider(step, check, { score }, fullRecord) {
    if (!(score > (check.watched ? 0 : 1))) return;
    const { witness_bytes: room, witnesses: most } = this.#site;
    const { node, op, watched = false } = check;
    const candidate = { step, node, watched, kind: watched ? `${step} ${node}` : op, rank: watched ? WORST / 4 : score };
    const rival = this.#witnesses.find(({ kind }) => kind === candidate.kind);
    const ahead = this.#witnesses.filter(({ rank }) => rank >= candidate.rank);
    if (ahead.includes(rival) || (!watched && ahead.filter((other) => !other.watched).length >= most)) return;
    // A witness leaves room for the next, unless nothing could be worse.
    let left = room - ahead.reduce((sum, { bytes }) => sum + bytes, 0);
    candidate.record = fullRecord(Math.max(1, left * (score >= WORST / 2 ? 0.9 : 0.5)));
    candidate.bytes = (JSON.stringify(candidate.record).length * 3) / 4;
    const behind = this.#witnesses.filter((other) => other !== rival && !ahead.includes(other));
    this.#witnesses = [...ahead, ...[candidate, ...behind].filter(({ bytes }) => bytes <= left && ((left -= bytes), true))];
  }
}

// The outputs as shipped. One that is too large is cut down to the elements that are furthest from WebAssembly's.
async function shippedOutputs(site, store, key, values = new Map(), units = {}) {
  const stored = await store.get(`${key}/shipped`);
  if (!stored) return { outputs: null };
  const room = site.output_bytes;
  let differs = false;
  const outputs = unpack(await stored.arrayBuffer()).tensors.map((got) => {
    const wanted = values.get(got.name);
    if (got.type === "string") return kept(got);
    const isAlike = wanted && sameForm(got, wanted);
    const count = got.data.byteLength > room ? Math.floor(room / (4 + got.data.BYTES_PER_ELEMENT)) : 0;
    const { figures, at } = compareTensors(got, isAlike ? wanted : got, units[got.name] ?? {}, count || 1);
    differs ||= figures.score > 1 || Boolean(wanted && !isAlike);
    return kept(got, count ? at : null);
  });
  return { outputs, differs };
}

function intact(tensor) {
  if (tensor.data.length === 0 && !tensor.dims.includes(0)) throw new TensorsLost();
  return tensor;
}

// Each node reads WebAssembly's tensors, and writes under an alias that nothing reads. The runtime runs independent
// nodes from the last to the first, and their order decides which of them inherits a wrongly cached shader.
function cutGraph(checks) {
  return {
    parts: [...checks].reverse().flatMap(({ parts }) => parts),
    inputs: [...new Set(checks.flatMap(({ inputs }) => inputs))],
    outputs: checks.flatMap(({ outputs }) => outputs.map(({ alias }) => alias)),
  };
}

function named(checks) {
  const [first, last] = [checks[0], checks.at(-1)];
  if (!first) return "a part of the model";
  return first === last ? `the step ${first.node} (${first.op})` : `the steps from ${first.node} to ${last.node}`;
}
