// Passes ortdiff's commands to a worker that holds the runtime. Ending the worker stops a hung run and clears every
// cache of the runtime, while this page stays connected.
"use strict";

let worker = null;
// What one worker leaves to the next: the runtime's WebAssembly module, which holds no state, and the model's weights.
const lasting = { compiled: null, keptFiles: new Map() };
let runs = 0;

function show(text) {
  document.getElementById("status").textContent = text;
}

function keep(things) {
  Object.assign(lasting, things);
  self.gc?.(); // shared memory is freed only once this thread has let go of it too
}

// Several times quicker than the only request that a worker can wait for. `state` becomes 1, or -1 on a failure.
async function fetchInto({ url, bytes, state }) {
  let filled = 0;
  try {
    const response = await fetch(url);
    const reader = response.body.getReader();
    for (let chunk = await reader.read(); response.ok && !chunk.done; chunk = await reader.read()) {
      bytes.set(chunk.value, filled);
      filled += chunk.value.length;
    }
  } finally {
    Atomics.store(state, 0, filled === bytes.length ? 1 : -1);
    Atomics.notify(state, 0);
  }
}

function obey(message) {
  if (message.command === "start") {
    worker?.terminate();
    worker = new Worker("worker.js");
    worker.onmessage = ({ data }) => (data.wanted ? fetchInto(data.wanted) : keep(data));
  }
  worker.postMessage(message.command === "start" ? { ...message, lasting } : message);
  show(`Working: ${++runs} runs so far. Keep this page in front.`);
}

async function listen() {
  const response = await fetch("commands");
  if (!response.ok) return "Another page is already doing this work.";
  navigator.wakeLock?.request("screen").catch(() => {}); // a phone that sleeps looks like a hang
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (pending + chunk.value).split("\n");
    pending = lines.pop();
    for (const message of lines.filter(Boolean).map((line) => JSON.parse(line))) {
      if (message.command === "finish") return "Finished. The report is in your terminal.";
      obey(message);
    }
  }
  return "ortdiff has ended.";
}

listen()
  .then(show, () => show("The connection to ortdiff is lost."))
  .finally(() => worker?.terminate());
