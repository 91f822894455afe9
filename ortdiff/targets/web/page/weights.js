// Files of external data. Each is fetched when the runtime reads it, so that the page never holds all of a large model.
"use strict";

const GARBAGE_BYTES = 32 << 20;
let keptFiles = new Map(); // by path, in memory that is shared with the page and so outlives this worker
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

  subarray(start, end) {
    return new Uint8Array(keptFiles.get(this.#path) ?? this.#fetch()).subarray(start, end);
  }

  #fetch() {
    discarded(this.#size);
    const request = new XMLHttpRequest(); // the runtime cannot wait for a promise here
    request.open("GET", this.#url, false);
    request.responseType = "arraybuffer";
    request.send();
    if (request.status !== 200 || request.response.byteLength !== this.#size) throw new Error("a weight did not arrive");
    if (keptFiles.has(this.#path) && self.SharedArrayBuffer) {
      keptFiles.set(this.#path, new SharedArrayBuffer(this.#size));
      new Uint8Array(keptFiles.get(this.#path)).set(new Uint8Array(request.response));
    }
    return request.response;
  }
}

// From now on these files are kept once they have been fetched, and no others.
function keepOnly(paths) {
  keptFiles = new Map(paths.map((path) => [path, keptFiles.get(path)]));
}
