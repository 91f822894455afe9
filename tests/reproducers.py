"""Run a reproducer as the reader of a bug report would."""

import json
import queue
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import onnx

from ortdiff.targets.web.browser import Browser
from ortdiff.targets.web.hosts import Host, find_browser
from ortdiff.targets.web.release import find_release

WATCHER = b"""<iframe src="index.html"></iframe><script>
const timer = setInterval(() => {
  const text = frames[0].document.getElementById("result")?.textContent;
  if (text && !text.startsWith("Running")) clearInterval(timer), fetch("result", { method: "POST", body: text });
}, 50);
</script>"""


def node_names(folder):
    proto = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(proto, full_check=True)
    return [entry.name for entry in proto.graph.node]


def spec_of(folder):
    return json.loads((folder / "case.json").read_text())


def run_script(folder):
    """Without onnx or ortdiff, which the reader of a bug report may not have."""
    blocked = "import runpy, sys; sys.modules.update(onnx=None, ortdiff=None); runpy.run_path(sys.argv[1])"
    return subprocess.run([sys.executable, "-c", blocked, folder / "repro.py"], capture_output=True, text=True)


def open_page(folder, target, browser=None):
    """All that the page says."""
    dist = folder / "node_modules" / "onnxruntime-web" / "dist"
    dist.parent.mkdir(parents=True, exist_ok=True)
    dist.unlink(missing_ok=True)
    dist.symlink_to(find_release(target).folder)
    (folder / "watcher.html").write_bytes(WATCHER)
    said = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            said.put(self.rfile.read(int(self.headers["Content-Length"])).decode())

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = Host(find_browser(browser), on_swiftshader=browser is None)
        started = Browser(host, f"http://127.0.0.1:{server.server_port}/watcher.html")
        try:
            return said.get(timeout=120)
        finally:
            started.close()
            server.shutdown()
