// What the person at the device sees. Names from the model reach the page as text only.
"use strict";

const element = (id) => document.getElementById(id);
const megabytes = (bytes) => (bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`);

function notice(text) {
  element("notices").appendChild(document.createElement("p")).textContent = text;
}

function showOnly(id) {
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== id;
}

// Without `done`, the bar only shows that something is going on.
function showProgress(stage, done, total, amount = "") {
  if (element("stage").textContent !== stage) element("stage").textContent = stage;
  element("amount").textContent = amount;
  if (done === undefined) element("progress").removeAttribute("value");
  else Object.assign(element("progress"), { max: total, value: done });
}

function showResult(answer, blob, name) {
  const file = new File([blob], name, { type: "application/octet-stream" });
  element("answer").textContent = answer;
  Object.assign(element("save"), { href: URL.createObjectURL(file), download: name, textContent: `Save the file (${megabytes(file.size)})` });
  element("share").hidden = !navigator.canShare?.({ files: [file] });
  element("share").onclick = () =>
    navigator.share({ files: [file] }).catch((error) => {
      if (error.name === "AbortError") return;
      element("share").hidden = true; // Chrome shares only the kinds of file that it knows
      notice("This browser cannot share the file. Save it, and attach it to a message.");
    });
  showOnly("after");
  element("answer").focus();
}

function fileName({ agent }) {
  const system = ["Android", "iPhone", "iPad", "Mac", "Windows", "CrOS", "Linux"].find((name) => agent.includes(name)) ?? "device";
  return `${system.toLowerCase()}-${new Date().toISOString().slice(0, 16).replace(/[T:]/g, "-")}.ortdiff`;
}

function warnAbout(device, site) {
  if (!device.secure) {
    notice("The graphics chip can only be used from an address that starts with https. Please ask for such a link.");
  } else if (!device.adapter) {
    notice("This browser has no WebGPU, which the model needs to use the graphics chip. That is worth reporting too, so you still get a file.");
  } else if (site.needs_f16 && !device.adapter.features.includes("shader-f16")) {
    notice("This model uses 16-bit numbers (shader-f16), which this browser's graphics chip lacks. The other steps can still be tested.");
  }
  // A runtime holds a model about three times over while it loads, and the system needs the other half.
  if (device.adapter && 6 * site.bytes > navigator.deviceMemory * 2 ** 30) {
    notice("This device may have too little memory for the model. Close other tabs and apps first.");
  }
}

async function keepAwake() {
  if (!document.hidden && !element("during").hidden) await navigator.wakeLock?.request("screen").catch(() => {});
}

async function test(site, device, store, journal) {
  showOnly("during");
  showProgress("Starting");
  element("stage").focus();
  keepAwake();
  journal.start();
  await store.save("device", device);
  let stopped = null;
  if (device.adapter) {
    const files = new Files(site, store);
    const tell = (stage, done) => showProgress(stage, done, site.checks, done === undefined ? "" : `${done} of ${site.checks} steps`);
    try {
      await files.download((done) => showProgress("Downloading", done, site.bytes, `${megabytes(done)} of ${megabytes(site.bytes)}`));
      await new Measurement(site, device, store, journal, files, tell).run();
    } catch (error) {
      if (error instanceof Obstacle && !(error instanceof NoRuntime)) throw error;
      stopped = String(error?.message ?? error);
    }
  }
  showProgress("Writing the file");
  const result = await gatherResult(site, device, store, journal, stopped);
  const [answer, file, name] = [answerOf(result), await fileOf(result, site.result_bytes), fileName(device)];
  if (stopped && journal.failures.length) {
    // After a lost device a browser may withhold the GPU until it is restarted. What is stored lets the test go on then.
    notice("The graphics chip stopped answering. To finish the test, close the browser and open this page again.");
  } else {
    journal.clear();
    await store.clear();
    if (device.adapter && !stopped) await Promise.all([store.put("file", file), store.save("end", { answer, name })]);
  }
  showResult(answer, file, name);
}

async function main() {
  if (location.protocol === "file:") {
    throw new Obstacle("This page was opened as a file, and a browser does not run the test that way. Open it from a web address: put its folder on any web host, or run “python -m http.server” in it and open http://localhost:8000.");
  }
  const site = await fetch("site.json", { cache: "no-cache" }).then((response) => response.json()).catch(() => {
    throw new Obstacle("This test could not be loaded. Check the connection, then reload this page.");
  });
  element("about").textContent = `${site.models.map(({ name }) => name).join(", ")} on ${site.runtime.name}. Made with ortdiff.`;
  const [store, journal] = [await Store.open(`ortdiff-${site.id}`), new Journal(`ortdiff-${site.id}`)];
  element("again").onclick = () => store.clear().then(() => (journal.clear(), location.reload()));
  document.addEventListener("visibilitychange", keepAwake);

  const [end, file] = [await store.load("end"), await store.get("file")];
  if (end && file) return showResult(end.answer, await file.blob(), end.name);
  const earlier = journal.isStarted ? await store.load("device") : null;
  const device = earlier?.adapter ? earlier : await describeDevice();
  warnAbout(device, site);
  if (journal.lastWords) notice(`The page was closed during ${journal.lastWords.about}, perhaps for lack of memory. The test goes on.`);
  if (!journal.isStarted && !new URLSearchParams(location.search).has("run")) {
    element("size").textContent = megabytes(site.bytes);
    element("download").hidden = !device.adapter;
    showOnly("before");
    await new Promise((resolve) => (element("start").onclick = resolve));
  }
  await test(site, device, store, journal);
}

main().catch((error) => {
  showOnly(null);
  notice(error instanceof Obstacle ? error.message : `The test stopped (${error?.message ?? error}). Reload this page to go on.`);
});
