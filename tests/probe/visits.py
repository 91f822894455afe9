"""Sites of tiny models, and visits to them."""

import base64
import gzip
import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx

import ortdiff
from tests.models import graph, model, node, normal
from tests.runtimes import RECENT_WEB, require

JSEP = RECENT_WEB.replace("web", "web-jsep")


def site_of(folder, proto, feeds, target=JSEP, **options):
    onnx.save(proto, folder / "model.onnx")
    return ortdiff.probe(folder / "model.onnx", folder / "site", feeds, require(target), config=False, **options).folder


def judged(site, result, **options):
    return ortdiff.compare(site, target=f"device:{result}", config=False, **options)


def causes(report):
    return {(each.rule, *each.nodes) for each in report.findings if each.fails and each.kind != "output"}


def three_defects():
    """Of JSEP on SwiftShader: in a reduction, in an elementwise op, and at a boundary."""
    feeds = {
        "x": normal(4, 6, 64),
        "bytes": np.arange(2048).astype(np.uint8),
        "squares": np.arange(1, 65, dtype=np.float32) ** 2,
    }
    nodes = [
        node("MatMul", "x w", "mixed"),
        node("Softmax", "mixed", "shares", axis=1),
        node("Neg", "shares", "a"),
        node("DequantizeLinear", "bytes scale zero", "real"),
        node("Pow", "squares half", "roots"),
        node("Floor", "roots", "whole"),
    ]
    constants = {"w": normal(64, 64, seed=1) / 8, "scale": np.float32(0.02), "zero": np.uint8(128)}
    return model(nodes, feeds, "a real whole", {**constants, "half": np.float32(0.5)}, opset=12), feeds


THREE_CAUSES = {
    ("fault/wrong-values", "shares"),
    ("fault/wrong-values", "real"),
    ("boundary/function-floor", "roots", "whole"),
}


def healthy():
    """With what a plan has to get round: a random node, a large branch, a loop, a sequence and a shared weight."""
    feeds = {"x": normal(3, 40), "go": np.array(True)}
    steps = [node("Tanh" if i % 2 else "Neg", f"t{i}", f"t{i + 1}") for i in range(9)]
    branch = graph([node("MatMul", "noisy w", "t0"), *steps], {})
    state = {"i": np.array(0), "again": np.array(True), "value": feeds["x"]}
    body = graph([node("Identity", "again", "still"), node("Sigmoid", "value", "next")], state, "still next")
    nodes = [
        node("RandomNormalLike", "x", "noise"),
        node("Add", "x noise", "noisy"),
        node("If", "go", "chosen", then_branch=branch, else_branch=graph([node("Neg", "noisy", "other")], {})),
        node("Loop", "trips _ chosen", "looped", body=body),
        node("SplitToSequence", "looped", "rows"),
        node("ConcatFromSequence", "rows", "joined", axis=0),
        node("MatMul", "joined w", "y"),
    ]
    return model(nodes, feeds, constants={"w": normal(40, 40, seed=1) / 6, "trips": np.array(2)}), feeds


@contextmanager
def served(folder):
    """As `python -m http.server` does."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *message):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


# In any browser: waits for the page's end, and gives its file.
OFFERED_FILE = """(async () => {
  while (!document.querySelector("a[download]")) await new Promise((done) => setTimeout(done, 100));
  const bytes = new Uint8Array(await (await fetch(document.querySelector("a[download]").href)).arrayBuffer());
  return base64(bytes);
})()"""


def saved(text, path):
    path.write_bytes(base64.b64decode(text))
    return path


def edited(source, destination, change):
    document = json.loads(gzip.decompress(source.read_bytes()))
    change(document)
    destination.write_bytes(gzip.compress(json.dumps(document).encode()))
    return destination


def write_phones_result(folder):
    """For the guide: what an H200 made of examples/pitch.onnx on release 1.20.1, as if of the guide's own site."""
    example = folder / "examples/pitch"
    site = ortdiff.probe(f"{example}.onnx", folder / "same", f"{example}.npy", require(RECENT_WEB), config=False).folder
    own = json.loads((site / "site.json").read_text())["id"]
    recorded = Path(__file__).parent / "format_1/h200-pitch.ortdiff"
    edited(recorded, folder / "phone.ortdiff", lambda document: document.update(site=own))
