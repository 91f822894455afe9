// What this device is, and how its GPU computes. The arithmetic is that of `ortdiff doctor`.
"use strict";

const ADAPTER_MILLISECONDS = 20_000; // on a driver that it cannot use, Chromium retries for ever
const ADAPTER_TRIES = 4; // it also says that it has none while its GPU process starts, or starts again

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds, null));

// With the options that onnxruntime-web gives, so that it is the adapter which an application gets.
async function defaultAdapter() {
  const silence = pause(ADAPTER_MILLISECONDS);
  for (let tries = navigator.gpu ? ADAPTER_TRIES : 0; tries > 0; tries--) {
    const adapter = await Promise.race([navigator.gpu.requestAdapter().catch(() => null), silence]);
    if (adapter) return adapter;
    await pause(500);
  }
  return null;
}

async function describeDevice() {
  const adapter = await defaultAdapter();
  const device = { agent: navigator.userAgent, secure: isSecureContext, adapter: null };
  if (!adapter) return device;
  const { vendor = "", architecture = "", description = "", isFallbackAdapter = false } = adapter.info ?? {};
  const limits = {};
  for (const name in adapter.limits) limits[name] = adapter.limits[name];
  const features = [...adapter.features].sort();
  return { ...device, adapter: { vendor, architecture, description, software: isFallbackAdapter, features, limits } };
}

async function measureArithmetic({ samples, factors }) {
  const device = await (await defaultAdapter()).requestDevice();
  const evaluate = (expression, x, y = x) => evaluateOn(device, expression, Float32Array.from(x), Float32Array.from(y));
  const spaced = (limit) => Float32Array.from({ length: samples }, (_, i) => limit * ((2 * i) / (samples - 1) - 1));
  const largestError = async (expression, error, x, y) =>
    (await evaluate(expression, x, y)).reduce((most, got, i) => Math.max(most, Math.abs(error(got, x[i], y?.[i]))), 0);
  try {
    const divisors = Float32Array.from({ length: factors * factors }, (_, i) => (i % factors) + 1);
    const whole = divisors.map((_, i) => Math.floor(i / factors) + 1);
    const quotients = await evaluate("x / y", whole.map((quotient, i) => quotient * divisors[i]), divisors);
    const [low, high] = [-1, 1].map((way) => [...quotients.keys()].filter((i) => Math.sign(quotients[i] - whole[i]) === way));
    const first = low[0] ?? high[0] ?? 0;
    const bases = spaced(1).map((x) => 50.005 + 49.995 * x);
    const exponents = bases.map((_, i) => ((i * 0.618034) % 1) * 8 - 4);
    const figures = {
      too_low: low.length,
      too_high: high.length,
      dividend: whole[first] * divisors[first],
      divisor: divisors[first],
      quotient: quotients[first],
      sine_near: await largestError("sin(x)", (got, x) => got - Math.sin(x), spaced(Math.PI)),
      sine_far: await largestError("sin(x)", (got, x) => got - Math.sin(x), spaced(1e5)),
      power: await largestError("pow(x, y)", (got, x, y) => got / x ** y - 1, bases, exponents),
      negative_square: (await evaluate("pow(x, y)", [-3], [2]))[0],
      tanh: await largestError("tanh(x)", (got, x) => got - Math.tanh(x), spaced(10)),
      large_tanh: (await evaluate("tanh(x)", [100]))[0],
    };
    return Object.fromEntries(Object.entries(figures).map(([name, value]) => [name, String(value)])); // JSON has no NaN
  } finally {
    device.destroy();
  }
}

async function evaluateOn(device, expression, x, y) {
  const code = `
    @group(0) @binding(0) var<storage, read_write> xs: array<f32>;
    @group(0) @binding(1) var<storage, read_write> ys: array<f32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
      if id.x < arrayLength(&xs) { let x = xs[id.x]; let y = ys[id.x]; xs[id.x] = ${expression}; }
    }`;
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const module = device.createShaderModule({ code });
  const pipeline = await device.createComputePipelineAsync({ layout: "auto", compute: { module, entryPoint: "main" } });
  const entries = [x, y].map((values, binding) => {
    const buffer = device.createBuffer({ size: x.byteLength, usage: STORAGE | COPY_SRC | COPY_DST });
    device.queue.writeBuffer(buffer, 0, values);
    return { binding, resource: { buffer } };
  });
  const result = device.createBuffer({ size: x.byteLength, usage: MAP_READ | COPY_DST });
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(Math.ceil(x.length / 64));
  pass.end();
  encoder.copyBufferToBuffer(entries[0].resource.buffer, 0, result, 0, x.byteLength);
  device.queue.submit([encoder.finish()]);
  await result.mapAsync(GPUMapMode.READ);
  return new Float32Array(result.getMappedRange().slice(0));
}
