// What outlives a reload: the downloads, the finished steps, and a journal of the steps that failed.
"use strict";

const KILLED = "the browser closed the page, as it does when memory runs out";

// The test cannot go on, for a reason that says nothing about the device. A reload tries again.
class Obstacle extends Error {}

// On disk, where the browser allows that. A private window may refuse, and any disk may be full.
class Store {
  #name;
  #cache;
  #inMemory = new Map();

  static async open(name) {
    const store = new Store();
    store.#name = name;
    store.#cache = await self.caches?.open(name).catch(() => null);
    return store;
  }

  async put(key, body) {
    try {
      await this.#cache.put(key, new Response(body));
    } catch {
      this.#inMemory.set(key, new Blob([body]));
    }
  }

  async get(key) {
    return this.#inMemory.has(key) ? new Response(this.#inMemory.get(key)) : this.#cache?.match(key);
  }

  save = (key, value) => this.put(key, JSON.stringify(value));
  load = async (key) => (await this.get(key))?.json();

  async clear() {
    this.#inMemory.clear();
    if (this.#cache) this.#cache = await caches.delete(this.#name).then(() => caches.open(this.#name));
  }
}

// A step that is under way is written down first, so that the next visit knows what killed the page.
class Journal {
  #name;
  #running = null;
  failures = []; // { step, about, error }
  isStarted = false;
  lastWords = null; // the failure that ended the visit before this one

  constructor(name) {
    this.#name = name;
    const saved = JSON.parse(orNothing(() => localStorage.getItem(name)) ?? "null");
    if (saved) [this.isStarted, this.failures] = [true, saved.failures];
    if (saved?.running) this.failures.push((this.lastWords = { ...saved.running, error: KILLED }));
    // A page that is left, or that a phone discards in the background, was not killed by its step.
    addEventListener("pagehide", () => this.#write(null));
    document.addEventListener("visibilitychange", () => this.#write());
  }

  start() {
    this.isStarted = true;
    this.#write();
  }

  errorsOf(step) {
    return this.failures.filter((failure) => failure.step === step).map(({ error }) => error);
  }

  // The result of `work`, or undefined once it has failed `tries` times, on this visit or an earlier one.
  async attempt(step, about, tries, work) {
    while (this.errorsOf(step).length < tries) {
      this.#running = { step, about };
      this.#write();
      try {
        return await work();
      } catch (error) {
        if (error instanceof Obstacle) throw error;
        this.failures.push({ step, about, error: String(error?.message ?? error).slice(0, 2000) });
      } finally {
        this.#running = null;
        this.#write();
      }
    }
  }

  clear() {
    [this.isStarted, this.failures] = [false, []];
    orNothing(() => localStorage.removeItem(this.#name));
  }

  #write(running = document.hidden ? null : this.#running) {
    if (this.isStarted) orNothing(() => localStorage.setItem(this.#name, JSON.stringify({ running, failures: this.failures })));
  }
}

function orNothing(work) {
  try {
    return work();
  } catch {
    return undefined;
  }
}

// The site's files, each downloaded once and checked: a wrong weight would look like a wrong GPU.
class Files {
  #site;
  #store;

  constructor(site, store) {
    [this.#site, this.#store] = [site, store];
  }

  async download(onProgress) {
    let done = 0;
    for (const [path, file] of Object.entries(this.#site.files)) {
      if (!(await this.#store.get(path))) await this.#store.put(path, await this.#fetch(path, (part) => onProgress(done + part)));
      onProgress((done += file.bytes));
    }
  }

  async bytes(path) {
    const kept = await this.#store.get(path);
    return kept ? new Uint8Array(await kept.arrayBuffer()) : this.#fetch(path, () => {});
  }

  async #fetch(path, onProgress) {
    const { bytes: size, sha256 } = this.#site.files[path];
    const bytes = new Uint8Array(size);
    try {
      const response = await fetch(`${path}?${sha256.slice(0, 16)}`, { cache: "no-store" });
      const reader = response.body.getReader();
      for (let filled = 0, chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        bytes.set(chunk.value.subarray(0, size - filled), filled);
        onProgress((filled = Math.min(size, filled + chunk.value.length)));
      }
    } catch {
      throw new Obstacle("The download broke off. Check the connection, then reload this page.");
    }
    const digest = [...new Uint8Array(await crypto.subtle.digest("SHA-256", bytes))];
    if (digest.map((byte) => byte.toString(16).padStart(2, "0")).join("") === sha256) return bytes;
    throw new Obstacle(`A file of this test, ${path}, is missing or damaged. Please tell the person who gave you the link.`);
  }
}
