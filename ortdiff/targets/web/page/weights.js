// Files of external data. Each is fetched when the runtime reads it, so that the page never holds all of a large model.
"use strict";

const GARBAGE_BYTES = 32 << 20;
let keptFiles = new Map(); // by path, in memory that is shared with the page and so outlives this worker
let scratch = new ArrayBuffer(0); // shared likewise, for one file after another of those that are not kept
let garbage = 0;

// The collector does not see how much memory dead requests and GPU buffers hold, and so would let gigabytes pile up.
function discarded(bytes) {
  garbage += bytes;
  if (garbage < GARBAGE_BYTES) return;
  garbage = 0;
  self.gc?.();
}

// The runtime asks external data only for `byteLength` and `subarray`.
class RemoteFile extends Uint8Array {
  #path;
  #url;
  #size;

  constructor(folder, path, size) {
    super(0);
    [this.#path, this.#url, this.#size] = [path, folder + path, size];
  }

  get byteLength() {
    return this.#size;
  }

  // The runtime has copied the bytes before it asks for another file.
  subarray(start, end) {
    return new Uint8Array(keptFiles.get(this.#path) ?? this.#fetch(), 0, this.#size).subarray(start, end);
  }

  // The runtime cannot wait for a promise here, so the page fetches while this worker sleeps.
  #fetch() {
    const isKept = keptFiles.has(this.#path);
    if (!isKept && this.#size > scratch.byteLength) scratch = new SharedArrayBuffer(this.#size);
    const buffer = isKept ? new SharedArrayBuffer(this.#size) : scratch;
    const state = new Int32Array(new SharedArrayBuffer(4));
    postMessage({ wanted: { url: this.#url, bytes: new Uint8Array(buffer, 0, this.#size), state } });
    Atomics.wait(state, 0, 0);
    if (state[0] < 0) throw new Error("a weight did not arrive");
    if (isKept) keptFiles.set(this.#path, buffer);
    return buffer;
  }
}

// Once a session has opened.
function dropScratch() {
  const size = scratch.byteLength;
  if (size < GARBAGE_BYTES) return;
  scratch = new ArrayBuffer(0);
  discarded(size);
}

// From now on these files are kept once they have been fetched, and no others.
function keepOnly(paths) {
  keptFiles = new Map(paths.map((path) => [path, keptFiles.get(path)]));
}
