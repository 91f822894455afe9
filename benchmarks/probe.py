#!/usr/bin/env python3
"""The probe's page against a plain run of the same model on each backend, each in a fresh headless browser.

    benchmarks/probe.py SITE [--browser firefox] [--save RESULT] [--only-page]

Time runs from the page's load to its end, downloads included. Memory is the peak of the browser's processes (PSS).
"""

import argparse
import json
import threading
import time
from contextlib import closing, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from ortdiff.targets.web.browser import Browser
from ortdiff.targets.web.hosts import Host, find_browser, may_have_gpu

SEND_RESULT = """<script>
new MutationObserver(async () => {
  const link = document.querySelector("a[download]");
  if (link) fetch("done", { method: "POST", body: await (await fetch(link.href)).blob() });
}).observe(document.getElementById("save"), { attributeFilter: ["download"] });
</script>"""
# As an application would: the site's own model file, one session, one run of the first input set.
PLAIN = """<!doctype html><script src="page/device.js"></script>
<script src="page/wire.js"></script><script src="page/session.js"></script>
<script type="module">
const get = async (path) => (await fetch(path)).arrayBuffer();
const site = await (await fetch("site.json")).json();
const address = (path) => new URL(path, location.href).href;
const script = document.head.appendChild(document.createElement("script"));
await new Promise((onload) => Object.assign(script, { onload, src: site.runtime.bundle }));
ort.env.wasm.numThreads = 1;
ort.env.wasm.wasmPaths = { mjs: address(site.runtime.loader), wasm: address(site.runtime.wasm) };
const { path } = site.models[0], folder = path.split("/")[0];
const weights = Object.keys(site.files).filter((file) => file.startsWith(`${folder}/weights`));
const externalData = weights.map((data) => ({ data, path: data.split("/")[1] }));
const executionProviders = [location.search.slice(1)];
try {
  await defaultAdapter();
  const session = await ort.InferenceSession.create(path, { executionProviders, externalData });
  const { tensors } = unpack(await get(`${folder}/feeds0.bin`));
  const feeds = tensors.filter(({ name }) => session.inputNames.includes(name));
  await session.run(Object.fromEntries(feeds.map((tensor) => [tensor.name, toTensor(tensor)])));
  fetch("done", { method: "POST", body: "" });
} catch (error) {
  fetch("done", { method: "POST", body: String(error) });
}
</script>"""


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        if path not in ("/index.html", "/plain.html"):
            return super().do_GET()
        self.server.loaded = time.monotonic()
        page = PLAIN if path == "/plain.html" else Path(self.directory, "index.html").read_text("utf-8") + SEND_RESULT
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        return self.wfile.write(page.encode())

    def do_POST(self):
        self.server.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.done.set()

    def log_message(self, *message):
        pass


def visit(site, host, page, timeout):
    """Seconds, the browser's CPU seconds, its peak in MB, and what the page sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        server.done, peak, cpu, deadline = threading.Event(), 0, {}, time.monotonic() + timeout
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with closing(Browser(host, f"http://127.0.0.1:{server.server_port}/{page}")) as browser:
            while not server.done.wait(0.2):
                if time.monotonic() > deadline:
                    raise SystemExit(f"{page} did not end within {timeout} s")
                total = 0
                for process in psutil.Process(browser.keeper.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        total += process.memory_full_info().pss
                        cpu[process.pid] = sum(process.cpu_times()[:2])
                peak = max(peak, total)
            seconds = time.monotonic() - server.loaded
        server.shutdown()
    return {"seconds": round(seconds, 1), "cpu": round(sum(cpu.values()), 1), "MB": peak // 10**6}, server.body


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site")
    parser.add_argument("--browser")
    parser.add_argument("--save", type=Path, help="where to keep the page's result")
    parser.add_argument("--only-page", action="store_true")
    parser.add_argument("--timeout", type=float, default=900)
    arguments = parser.parse_args()
    host = Host(find_browser(arguments.browser), on_swiftshader=not may_have_gpu())
    figures, result = visit(arguments.site, host, "index.html?run", arguments.timeout)
    print(arguments.site, "page", json.dumps(figures), f"result {len(result):,} bytes", flush=True)
    if arguments.save:
        arguments.save.write_bytes(result)
    for backend in () if arguments.only_page else ("webgpu", "wasm"):
        figures, error = visit(arguments.site, host, f"plain.html?{backend}", arguments.timeout)
        print(arguments.site, "plain", backend, json.dumps(figures), error.decode(), flush=True)


if __name__ == "__main__":
    main()
