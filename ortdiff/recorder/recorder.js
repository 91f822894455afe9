// ortdiff's recorder. Import it before onnxruntime-web, in the page and in each worker that runs a model.
// It sends nothing anywhere: the page offers what was recorded as a file to save.
(function record(mostRuns) {
  "use strict";

  const KEY = Symbol.for("ortdiff.recorder");
  if (globalThis[KEY]) return;
  const recorder = (globalThis[KEY] = {});

  const FORMAT = 1;
  const PROXY_WORKER = "ort-wasm-proxy-worker";
  const CHUNK_BYTES = 3 << 20;
  const SHARE_FOR_LOOKING = 0.05; // of the runs' time, that reading outputs back from the GPU to look for a NaN may take
  const COMPANIONS = [
    "config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json", "tokenizer.json",
    "tokenizer_config.json",
  ];
  const BYTES = {
    bool: 1, int8: 1, uint8: 1, int16: 2, uint16: 2, float16: 2, int32: 4, uint32: 4, float32: 4, int64: 8, uint64: 8,
    float64: 8,
  };

  // Getting messages out. messages.py has their format.

  const binding = globalThis.ortdiffBinding; // where ortdiff has opened the page itself
  const isPage = typeof document !== "undefined";
  const saved = [];
  let sending = Promise.resolve();
  let channel = null;
  let ofProxy = {}; // what the worker of env.wasm.proxy has said of its device

  // A paused worker has few of its globals yet, so this and watchGpu wait until they are needed.
  function neighbours() {
    channel ??= Object.assign(new BroadcastChannel("ortdiff.recorder"), {
      onmessage: ({ data }) => (data.blob ? isPage && offer(data.blob) : (ofProxy = data)),
    });
    return channel;
  }

  // Resolves once the message is safe, so that a page may close, or a worker end, as soon as it has its result.
  function send(header, parts = []) {
    const described = parts.map(({ blob, ...part }) => ({ ...part, bytes: blob?.size ?? 0 }));
    const text = new Blob([JSON.stringify({ format: FORMAT, ...header, parts: described }, (_, value) => (typeof value === "bigint" ? `${value}` : value))]);
    const blob = new Blob([BigUint64Array.of(BigInt(text.size)), text, ...parts.flatMap(({ blob }) => blob ?? [])]);
    if (!binding) return isPage ? offer(blob) : neighbours().postMessage({ blob });
    const delivered = sending.then(() => deliver(blob));
    sending = delivered.catch(() => {});
    return delivered;
  }

  async function deliver(blob) {
    for (let start = 0; start < blob.size; start += CHUNK_BYTES) {
      const reader = new FileReader();
      await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }).readAsDataURL(blob.slice(start, start + CHUNK_BYTES)));
      await new Promise((resolve) => {
        recorder.proceed = resolve;
        binding(`${start ? "more" : "first"} ${blob.size - start > CHUNK_BYTES ? "" : "last"} ${reader.result.slice(reader.result.indexOf(",") + 1)}`);
      });
    }
  }

  function offer(blob) {
    saved.push(blob);
    const link = (recorder.link ??= Object.assign(document.createElement("a"), { download: "recording.ortdiff" }));
    link.style.cssText = "position:fixed;right:8px;bottom:8px;z-index:2147483647;padding:8px;background:#222;color:#fff;font:14px sans-serif";
    const whole = new Blob(saved);
    URL.revokeObjectURL(link.href);
    link.href = URL.createObjectURL(whole);
    link.textContent = `Save the recording (${(whole.size / 1e6).toFixed(1)} MB; it holds the models and your data)`;
    document.documentElement.append(link);
  }

  // Whatever goes wrong in the recorder stays out of the application.
  async function quietly(what, work) {
    try {
      return await work();
    } catch (error) {
      return Promise.resolve(send({ kind: "problem", text: `${what} was not recorded: ${error?.message ?? error}` })).catch(() => {});
    }
  }

  // A headless recording goes on for as long as the runtime works.
  let calls = 0;
  let hasRepeated = false; // a run has ended since the last pulse
  let pulse = null;
  async function working(work) {
    calls++;
    if (binding && pulse === null) {
      binding("busy");
      pulse = setInterval(() => {
        binding(!calls ? "idle" : hasRepeated ? "repeating" : "busy");
        hasRepeated = false;
        if (!calls) pulse = clearInterval(pulse) ?? null;
      }, 500);
    }
    try {
      return await work();
    } finally {
      calls--;
    }
  }

  // Finding the runtime, whose names a bundler has changed.

  function wrap(owner, name, replacement) {
    const original = owner[name];
    owner[name] = new Proxy(original, { apply: (_, self, values) => replacement((...others) => original.apply(self, others), values, self) });
  }

  let latestEnv = null;
  const { defineProperty } = Object;
  Object.defineProperty = function (owner, key, descriptor) {
    if (key === "logLevel" && owner?.wasm && owner.versions) latestEnv = owner;
    if (key === "device" && descriptor?.value?.createShaderModule) tellOfDevice(true);
    return defineProperty(owner, key, descriptor);
  };

  const backends = new WeakSet();
  const { set } = Map.prototype;
  Map.prototype.set = function (key, value) {
    if ((key === "webgpu" || key === "wasm") && value?.backend?.createInferenceSessionHandler && !backends.has(value.backend)) {
      backends.add(value.backend);
      watchBackend(value.backend, latestEnv);
    }
    return set.call(this, key, value);
  };

  const deviceOf = new WeakMap(); // by buffer
  let adapter = null;
  let isGpuWatched = false;
  function watchGpu() {
    if (isGpuWatched || typeof GPUDevice === "undefined") return;
    isGpuWatched = true;
    wrap(GPUDevice.prototype, "createBuffer", (create, [settings], device) => {
      const isTensor = settings?.usage & GPUBufferUsage.STORAGE; // without COPY_SRC it could not be read
      const buffer = create(isTensor ? { ...settings, usage: settings.usage | GPUBufferUsage.COPY_SRC } : settings);
      deviceOf.set(buffer, device);
      return buffer;
    });
    wrap(GPUAdapter.prototype, "requestDevice", async (request, values, { info }) => {
      const device = await request(...values);
      adapter = info?.description || `${info?.vendor ?? ""} ${info?.architecture ?? ""}`.trim() || null;
      tellOfDevice(false);
      return device;
    });
  }

  // The TypeScript kernels define their device as a constant, and the C++ provider assigns it.
  const deviceFacts = (env) => ({ adapter, jsep: Object.getOwnPropertyDescriptor(env.webgpu, "device")?.writable === false });
  const tellOfDevice = (jsep) => globalThis.name === PROXY_WORKER && neighbours().postMessage({ adapter, jsep });

  // A model that comes as bytes is known by the size of a file that the application has fetched.
  const fetched = new Map(); // by URL
  function noticing(load, [request, ...others]) {
    const url = String(request?.url ?? request);
    const answer = load(request, ...others);
    if (!/\.onnx$/.test(pathOf(url)) && !COMPANIONS.includes(nameOf(url))) return answer;
    return answer.then((response) => {
      if (response?.status !== 200) return response;
      const isCompanion = COMPANIONS.includes(nameOf(url));
      const blob = isCompanion ? response.clone().blob().catch(() => null) : null;
      fetched.delete(absolute(url));
      fetched.set(absolute(url), { size: Number(response.headers.get("Content-Length")), blob, isEncoded: response.headers.has("Content-Encoding") });
      return response;
    });
  }
  const pathOf = (url) => url.split(/[?#]/)[0];
  const nameOf = (url) => pathOf(url).split("/").pop();
  function absolute(url, base = location.href) {
    try {
      return pathOf(new URL(url, base).href);
    } catch {
      return url;
    }
  }

  function addressOf(size) {
    const models = [...fetched].filter(([url]) => url.endsWith(".onnx")).reverse();
    const unsized = models.filter(([, file]) => !file.size || file.isEncoded);
    return (models.find(([, file]) => file.size === size) ?? (unsized.length === 1 ? unsized[0] : []))[0];
  }

  // The tokenizer and the preprocessor's settings, for --text, --image and --audio. Only the page's own server is asked.
  async function companions(address) {
    const read = async (url) => {
      if (fetched.has(url) || !url.startsWith(`${origin}/`)) return fetched.get(url)?.blob;
      const response = await ownFetch(url).catch(() => null);
      const blob = response?.ok ? await response.blob() : null;
      fetched.set(url, { blob });
      return blob;
    };
    const found = await Promise.all(COMPANIONS.map(async (name) => {
      const blobs = await Promise.all([name, `../${name}`].map((path) => read(absolute(path, address))));
      return { role: "companion", name, blob: blobs.find((blob) => blob && !blob.type.includes("html")) };
    }));
    return found.filter(({ blob }) => blob);
  }

  let ownFetch = null;
  function watchFiles() {
    if (ownFetch || typeof fetch === "undefined") return;
    ownFetch = fetch.bind(globalThis);
    wrap(globalThis, "fetch", noticing);
    if (typeof Cache !== "undefined") wrap(Cache.prototype, "match", noticing);
  }

  // Sessions.

  function watchBackend(backend, env) {
    watchGpu();
    watchFiles();
    neighbours();
    wrap(backend, "init", (init, values) => working(async () => {
      const [, failure] = await outcome(() => init(...values));
      binding?.("started");
      if (!failure) return;
      await quietly("A start", () => send({ kind: "problem", text: `The backend ${values[0]} did not start: ${describe(failure.error)}` }));
      throw failure.error;
    }));
    wrap(backend, "createInferenceSessionHandler", (create, [model, options]) => working(() => open(create, model, options ?? {}, env)));
  }

  // A Blob takes no view of shared memory.
  function blobOf(data) {
    if (data instanceof Blob) return data;
    const bytes = ArrayBuffer.isView(data) ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength) : new Uint8Array(data);
    return new Blob([bytes.buffer instanceof ArrayBuffer ? bytes : bytes.slice()]);
  }

  // A file is fetched once, for the runtime too. If that fails, the runtime tries it and reports it as it would have.
  async function load(source) {
    if (typeof source !== "string") return { data: source, blob: await quietly("A file", () => blobOf(source)) };
    try {
      const response = await ownFetch(source);
      const blob = response.ok ? await response.blob() : null;
      return { data: blob ? new Uint8Array(await blob.arrayBuffer()) : source, blob };
    } catch {
      return { data: source };
    }
  }

  async function open(create, source, options, env) {
    const external = (options.externalData ?? []).map((file) => (typeof file === "string" ? { path: file, data: file } : file));
    const [model, ...files] = await Promise.all([source, ...external.map(({ data }) => data)].map(load));
    if (!model.blob) return create(source, options);

    const [provider = "wasm"] = options.executionProviders ?? [];
    const asked = typeof provider === "string" ? { name: provider } : provider;
    const read = new Set(); // a release ignores the provider options that it does not know
    const replaced = {};
    if (external.length) replaced.externalData = external.map(({ path }, at) => ({ path, data: files[at].data }));
    if (provider === asked && !env.wasm.proxy) {
      const spy = new Proxy(asked, { get: (own, key) => (read.add(key), own[key]) });
      replaced.executionProviders = [spy, ...options.executionProviders.slice(1)];
    }
    const [handler, failure] = await outcome(() => create(model.data, new Proxy(options, { get: (own, key) => replaced[key] ?? own[key] })));

    const session = `${Math.random()}`;
    const address = typeof source === "string" ? absolute(source) : addressOf(model.blob.size);
    const sent = new Set(); // an application may fetch its tokenizer after its model, so runs bring what is new
    const newCompanions = async () => (address ? await companions(address) : []).filter(({ name }) => !sent.has(name) && sent.add(name));
    await quietly("A session", async () => {
      const device = env.wasm.proxy ? { jsep: true, ...ofProxy } : deviceFacts(env);
      const heeded = Object.entries(asked).filter(([key]) => read.has(key) || (env.wasm.proxy && (!device.jsep || key === "preferredLayout")));
      const header = {
        kind: "session", session, name: address?.startsWith("http") ? nameOf(address) : "", error: failure && describe(failure.error),
        runtime: { name: "onnxruntime-web", version: env.versions.web, provider: asked.name, browser: navigator.userAgent, ...device },
        optimization: options.graphOptimizationLevel,
        provider_options: Object.fromEntries(heeded.filter(([key]) => key !== "name" && key !== "device")),
        free_dimensions: options.freeDimensionOverrides,
        entries: flat({ ...options.extra, enableGraphCapture: options.enableGraphCapture || undefined }),
      };
      const data = external.map(({ path }, at) => ({ role: "data", name: path, blob: files[at].blob })).filter(({ blob }) => blob);
      await send(header, [{ role: "model", name: "", blob: model.blob }, ...data, ...(await newCompanions())]);
    });
    if (failure) throw failure.error;
    watchRuns(handler, session, env, newCompanions);
    return handler;
  }

  async function outcome(work) {
    try {
      return [await work(), null];
    } catch (error) {
      return [null, { error }];
    }
  }

  const describe = (error) => `${error?.message ?? error}` || "no reason was given";
  const flat = (tree, prefix = "") => Object.assign({}, ...Object.entries(tree).map(([key, value]) => (
    value && typeof value === "object" ? flat(value, `${prefix}${key}.`) : { [prefix + key]: value }
  )));

  // Runs. Those are sent that choice.py may keep; the others cost a look at their shapes and for a NaN.

  const sizeOf = ({ dims }) => dims.reduce((product, size) => product * size, 1);
  const isOnGpu = (tensor) => tensor.location === "gpu-buffer";

  function watchRuns(handler, session, env, newCompanions) {
    const shapes = new Set();
    let [count, largest, spare, hadNan, hadError] = [0, 0, 0, false, false];

    function isTelling(feeds) {
      const tensors = Object.entries(feeds);
      const size = tensors.reduce((sum, [, tensor]) => sum + sizeOf(tensor), 0);
      const shape = shapes.size < mostRuns && tensors.map(([name, { dims }]) => `${name}:${dims}`).join();
      if (count > mostRuns && (!shape || shapes.has(shape)) && size <= 2 * largest) return false;
      if (shape) shapes.add(shape);
      largest = Math.max(largest, size);
      return true;
    }

    // On the GPU, only as often as that costs little.
    async function givesNan(outputs) {
      const floats = Object.values(outputs).filter(({ type }) => type.startsWith("float"));
      if (floats.some((tensor) => (tensor.location ?? "cpu") === "cpu" && hasNan(tensor.type, tensor.data))) return true;
      if (spare <= 0 || !floats.some(isOnGpu)) return false;
      const start = performance.now();
      const found = await Promise.all(floats.filter(isOnGpu).map(async (tensor) => hasNan(tensor.type, await readBack(tensor))));
      spare -= performance.now() - start;
      return found.includes(true);
    }

    wrap(handler, "run", (run, [feeds, ...others]) => working(async () => {
      const number = ++count;
      const telling = isTelling(feeds);
      // The proxy's worker takes the inputs' memory away.
      const before = (telling || (env.wasm.proxy && !hadNan)) && snapshot("input", feeds);
      const start = performance.now();
      const [outputs, failure] = await outcome(() => run(feeds, ...others));
      spare += (performance.now() - start) * SHARE_FOR_LOOKING;
      const isFirstError = failure && !hadError;
      const isFirstNan = !failure && !hadNan && (await givesNan(outputs).catch(() => false));
      hadError ||= isFirstError;
      hadNan ||= isFirstNan;
      if (telling || isFirstError || isFirstNan) {
        await quietly("A run", async () => {
          const parts = await Promise.all([before || snapshot("input", feeds, outputs), snapshot("output", outputs ?? {}), newCompanions()]);
          await send({ kind: "run", session, number, error: failure && describe(failure.error) }, parts.flat());
        });
      }
      hasRepeated = true;
      if (failure) throw failure.error;
      return outputs;
    }));
  }

  function hasNan(type, data) {
    const Typed = { float16: Uint16Array, float32: Float32Array, float64: Float64Array }[type];
    const values = new Typed(data.buffer, data.byteOffset, data.byteLength / Typed.BYTES_PER_ELEMENT);
    if (type === "float16") {
      for (let at = 0; at < values.length; at++) if ((values[at] & 0x7fff) > 0x7c00) return true;
    } else {
      for (let at = 0; at < values.length; at++) if (values[at] !== values[at]) return true;
    }
    return false;
  }

  // The values as they are at the call, whatever happens to the tensors while it waits.
  function snapshot(role, tensors, written) {
    const parts = Promise.all(Object.entries(tensors).map(async ([name, tensor]) => {
      const part = { role, name, type: tensor.type, dims: [...tensor.dims] };
      if (tensor.type === "string") return { ...part, strings: [...tensor.data] };
      if (Object.values(written ?? {}).includes(tensor)) throw new Error(`it wrote over its input ${name}`);
      if (!(tensor.type in BYTES)) throw new Error(`${name} is of type ${tensor.type}`);
      return { ...part, blob: blobOf(isOnGpu(tensor) ? await readBack(tensor) : tensor.data) };
    }));
    parts.catch(() => {}); // it is awaited only later, if at all
    return parts;
  }

  // getData() would move the tensor off the GPU.
  async function readBack(tensor) {
    const bytes = sizeOf(tensor) * BYTES[tensor.type];
    const size = Math.ceil(bytes / 4) * 4;
    const device = deviceOf.get(tensor.gpuBuffer);
    if (!size) return new Uint8Array();
    if (!device || size > tensor.gpuBuffer.size) throw new Error("a GPU buffer cannot be read; import the recorder first");
    const staging = device.createBuffer({ size, usage: GPUBufferUsage.COPY_DST | GPUBufferUsage.MAP_READ });
    try {
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(tensor.gpuBuffer, 0, staging, 0, size);
      device.queue.submit([encoder.finish()]);
      await staging.mapAsync(GPUMapMode.READ);
      return new Uint8Array(staging.getMappedRange().slice(0, bytes));
    } finally {
      staging.destroy();
    }
  }

  watchGpu();
  watchFiles();
  if (isPage) neighbours();
  else globalThis.setTimeout?.(() => (watchGpu(), watchFiles()));
})(/* most runs */ 8);
