// One inference session, and the tensors that stay with it from run to run.
"use strict";

let provider = null; // "webgpu" or "wasm"

// `options`, and the set that fills with the keys that the runtime looks at. It silently ignores the others.
function observed(options) {
  const read = new Set();
  return [new Proxy(options, { get: (own, key) => (read.add(key), own[key]) }), read];
}

async function createSession(model, providerOptions, sessionOptions, report) {
  const [execution, read] = observed({ ...providerOptions, name: provider });
  const [options, heeded] = observed({ ...sessionOptions, executionProviders: [execution] });
  const session = await ort.InferenceSession.create(model, options).catch((error) => {
    if (!/optimization level: layout/.test(error)) throw error;
    options.graphOptimizationLevel = "all"; // before there was a higher level, this was its name
    return ort.InferenceSession.create(model, options);
  });
  report.read = [...read].filter((key) => !["name", "device"].includes(key));
  report.unread = Object.keys(providerOptions).filter((key) => !read.has(key));
  report.ignored = ["enableGraphCapture", "freeDimensionOverrides"].filter((key) => key in options && !heeded.has(key));
  return session;
}

// { "a.b": 1 } as { a: { b: 1 } }, so that an entry can replace one of the runtime's own defaults.
function nested(entries) {
  const tree = {};
  for (const [key, value] of Object.entries(entries)) {
    const [group, ...rest] = key.split(".");
    (tree[group] ??= {})[rest.join(".")] = value;
  }
  return tree;
}

class Session {
  #runtime;
  #captures;
  #size;
  #carried = new Map(); // by input: the output that owns the data, and the tensor that is fed
  #inputs = new Map(); // under capture, by name: the tensor whose buffer every replay reads

  constructor(runtime, captures, size) {
    this.#runtime = runtime;
    this.#captures = captures;
    this.#size = size;
  }

  static async open(model, settings, folder, report) {
    const options = {
      graphOptimizationLevel: settings.optimization,
      // In this mode no tensor takes over another's buffer. Exposing tensors changes which would, and so could
      // provoke a defect that the model does not suffer from.
      executionMode: settings.asShipped ? "sequential" : "parallel",
      logSeverityLevel: settings.asShipped || provider === "wasm" ? 2 : 0, // only the verbose log says where nodes run
      externalData: Object.entries(settings.files).map(([path, size]) => ({ path, data: new RemoteFile(folder, path, size) })),
      extra: nested(settings.entries),
    };
    if (Object.keys(settings.freeDimensions).length) options.freeDimensionOverrides = settings.freeDimensions;
    if (settings.capture) {
      Object.assign(options, { enableGraphCapture: true, preferredOutputLocation: "gpu-buffer" });
    } else if (settings.onDevice.length) {
      options.preferredOutputLocation = Object.fromEntries(settings.onDevice.map((name) => [name, "gpu-buffer"]));
    }
    if (options.externalData.length) keepOnly(settings.keep);
    const runtime = await createSession(model, settings.options, options, report);
    dropScratch();
    if (options.externalData.length) postMessage({ keptFiles });
    const size = options.externalData.reduce((sum, { data }) => sum + data.byteLength, model.byteLength);
    return new Session(runtime, settings.capture, size);
  }

  async run(tensors, wanted, carry) {
    const fetched = [...new Set([...wanted, ...Object.keys(carry)])];
    if (!fetched.length) return {};
    const held = [...this.#carried].map(([name, { feed }]) => [name, feed]);
    const given = tensors.map((tensor) => [tensor.name, this.#captures ? this.#upload(tensor) : toTensor(tensor)]);
    const outputs = await this.#runtime.run(Object.fromEntries([...held, ...given]), fetched);
    for (const [name, input] of Object.entries(carry)) {
      const owner = outputs[name];
      // Reading a tensor moves it to the CPU, so the next run gets another view of its buffer.
      const feed = isOnGpu(owner) ? onGpu(owner.gpuBuffer, owner) : owner;
      this.#carried.get(input)?.owner.dispose?.();
      this.#carried.set(input, { owner, feed });
    }
    const read = async (name, tensor) => {
      const data = isOnGpu(tensor) ? await tensor.getData(!Object.hasOwn(carry, name)) : tensor.data;
      return [name, { type: tensor.type, dims: tensor.dims, data }];
    };
    return Object.fromEntries(await Promise.all(wanted.map((name) => read(name, outputs[name]))));
  }

  async release() {
    for (const { owner } of this.#carried.values()) owner.dispose?.();
    await this.#runtime.release();
    for (const { gpuBuffer } of this.#inputs.values()) gpuBuffer.destroy();
    discarded(this.#size);
  }

  #upload(tensor) {
    const device = watched.devices.at(-1);
    const { buffer, byteOffset, byteLength } = tensor.data;
    if (!this.#inputs.has(tensor.name)) {
      const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
      const size = Math.max(Math.ceil(byteLength / 16), 1) * 16; // shaders read whole vec4s
      this.#inputs.set(tensor.name, onGpu(device.createBuffer({ size, usage }), tensor));
    }
    const input = this.#inputs.get(tensor.name);
    device.queue.writeBuffer(input.gpuBuffer, 0, buffer, byteOffset, byteLength + padding(byteLength));
    return input;
  }
}

const isOnGpu = (tensor) => tensor.location === "gpu-buffer";
const onGpu = (buffer, { type, dims }) => ort.Tensor.fromGpuBuffer(buffer, { dataType: type, dims });

function toTensor({ type, data, dims }) {
  try {
    return new ort.Tensor(type, data, dims);
  } catch (error) { // releases differ in which array they want for float16
    if (type !== "float16") throw error;
    return new ort.Tensor(type, new Float16Array(data.buffer, data.byteOffset, data.length), dims);
  }
}
