// The one file that goes home: gzipped JSON of whatever steps were done. devices/result.py reads it.
"use strict";

const RESULT_FORMAT = 1;

async function gatherResult(site, device, store, journal, stopped) {
  const witnesses = (await store.load("witnesses")) ?? [];
  const models = [];
  for (const [number, { chunks }] of site.models.entries()) {
    const sets = [];
    for (const [place, count] of chunks.entries()) {
      const key = `${number}/${place}`;
      const steps = Array.from({ length: count }, (_, chunk) => `${key}/${chunk}`);
      const runs = await Promise.all(steps.map(async (step) => (await store.load(step)) ?? (await store.load(`${step}/so-far`)) ?? []));
      sets.push({ stopped: null, ...((await store.load(key)) ?? (await shippedOutputs(site, store, key))), chunks: runs });
    }
    const errors = journal.errorsOf(`${number}/shipped`);
    models.push({ error: errors.length > 1 ? errors.at(-1) : null, sets });
  }
  const arithmetic = (await store.load("arithmetic")) ?? null;
  const failures = journal.failures.map(({ about, error }) => ({ about, error }));
  return { ortdiff: "device result", format: RESULT_FORMAT, site: site.id, device, arithmetic, stopped, failures, models, witnesses };
}

// Text such as an error message has no budget, so the least telling witnesses give way if the file is too large.
async function fileOf(result, limit) {
  for (let count = result.witnesses.length; ; count >>= 1) {
    const text = JSON.stringify({ ...result, witnesses: result.witnesses.slice(0, count) });
    const file = await new Response(new Blob([text]).stream().pipeThrough(new CompressionStream("gzip"))).blob();
    if (file.size <= limit || !count) return file;
  }
}

// A first impression for the person at the device.
function answerOf({ device, stopped, models, failures }) {
  if (!device.adapter) return "This browser cannot use the graphics chip, so the model could not be tested.";
  const sets = models.flatMap(({ sets }) => sets);
  const nodes = sets.flatMap(({ chunks }) => chunks.flat()).flatMap(({ nodes }) => nodes);
  const isOutOfMemory = failures.some(({ error }) => /memory|alloc|OOM/i.test(error));
  const isPartial = stopped || sets.some((set) => set.stopped || !set.outputs);
  if (isOutOfMemory && isPartial) return "This device has too little memory for the whole test. The rest of it is done.";
  if (models.some(({ error }) => error)) return "Done. The model stops with an error on this device.";
  if (sets.some(({ differs }) => differs)) return "Done. The graphics chip gives other results than the processor. The file shows if that matters.";
  if (nodes.some(({ error }) => error)) return "Done. A step of the model stops with an error on this device.";
  if (isPartial) return "Only a part of the test could run on this device.";
  return "Done. The graphics chip gives the same results as the processor.";
}
