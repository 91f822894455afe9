"""Small applications that use ONNX Runtime as real ones do, and that post their results to the test's server."""

import json
import queue
import shutil
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from ortdiff.targets.web import npm
from ortdiff.targets.web.release import find_release
from ortdiff.targets.web.server import TYPES
from ortdiff.targets.web.versions import TRANSFORMERS
from tests import decoders
from tests.models import model, node, normal
from tests.runtimes import require

# `finish` ends a recording at once, as a user does by closing the page.
PAGE = """<!doctype html>{head}<script type="module">
const finish = async (result) => (await fetch("/result", {{ method: "POST", body: JSON.stringify(result) }}), close());
const wave = (size, step = 1) => Float32Array.from({{ length: size }}, (_, at) => Math.sin(at * step));
if (location.hash === "#alone") await navigator.gpu.requestAdapter();  // a new browser may answer null at first
try {{ {body} }} catch (error) {{ await finish({{ error: `${{error}}` }}); }}
</script>"""

# It ends the worker as soon as it has the answer.
ASK_WORKER = """(url) => new Promise((resolve, reject) => {
  const worker = Object.assign(new Worker(url), { onerror: (event) => reject(event.message) });
  worker.onmessage = ({ data }) => (worker.terminate(), resolve(data));
})"""

# Its first state is a buffer of its own, which cannot be copied from. Each later one is the last run's output.
STATE_ON_GPU = """;(async()=>{ort.env.wasm.wasmPaths=origin+"/ort/";
const s=await ort.InferenceSession.create(origin+"/counter.onnx",{executionProviders:["webgpu"],
preferredOutputLocation:{next:"gpu-buffer"},externalData:[{path:"./counter.data",data:origin+"/counter.data"}]}),
d=await ort.env.webgpu.device,b=d.createBuffer({size:32,usage:GPUBufferUsage.STORAGE|GPUBufferUsage.COPY_DST}),r=[];
d.queue.writeBuffer(b,0,new Float32Array(8).fill(3));let t=ort.Tensor.fromGpuBuffer(b,{dataType:"float32",dims:[8]});
for(let i=0;i<12;i++){const x=new ort.Tensor(new Float32Array(8).fill(i).fill(i==10?NaN:i,6)),
o=await s.run({x,state:t});
i&&t.dispose();t=o.next;r.push([...o.y.data].join(),t.location)}postMessage(r)})().catch(e=>postMessage(""+e))"""

GENERATE = """
const { AutoModelForCausalLM, AutoTokenizer, env } = await import("/transformers.js");
Object.assign(env, { allowLocalModels: true, allowRemoteModels: false, localModelPath: "/models/" });
env.backends.onnx.wasm.wasmPaths = `${origin}/ort/`;
const tokenizer = await AutoTokenizer.from_pretrained("tiny");
const model = await AutoModelForCausalLM.from_pretrained("tiny", { device: "webgpu", dtype: "fp32" });
const tokens = await model.generate({ ...tokenizer("w3 w5 w7"), max_new_tokens: 4, do_sample: false });
await finish(tokenizer.batch_decode(tokens));"""


def write_page(folder, target, body, head=None):
    """With the target's release under /ort/, and by default in a script tag."""
    require("web")
    release = find_release(target)
    shutil.copytree(release.folder, folder / "ort", copy_function=_link)
    head = f'<script src="/ort/{release.bundle}"></script>' if head is None else head
    (folder / "index.html").write_text(PAGE.format(head=head, body=body))
    return release


def _link(source, destination):
    try:
        Path(destination).hardlink_to(source)
    except OSError:
        shutil.copy(source, destination)


def write_counter(folder):
    """A model with a state, and with external data."""
    nodes = [node("Mul", "state decay", "kept"), node("Add", "kept x", "next"), node("Neg", "next", "y")]
    proto = model(nodes, {"x": normal(8), "state": normal(8)}, "y next", {"decay": normal(8) / 4})
    onnx.save(proto, folder / "counter.onnx", save_as_external_data=True, location="counter.data", size_threshold=0)


def picture_model():
    nodes = [node("Conv", "pixel_values w", "c", kernel_shape=[1, 1]), node("Tanh", "c", "y")]
    return model(nodes, {"pixel_values": normal(1, 3, 16, 16)}, constants={"w": normal(4, 3, 1, 1, seed=1)})


def write_language_model(folder):
    """In the layout of the Hugging Face Hub, with a cache as transformers.js expects of GPT-2."""
    (folder / "onnx").mkdir(parents=True)
    cache, ids = np.zeros((1, 1, 0, decoders.WIDTH), np.float32), np.int64([[1]])
    nodes = [node("Gather", "E input_ids", "embedded"), node("Unsqueeze", "embedded one", "heads")]
    nodes += [node("Concat", f"past_key_values.0.{k} heads", f"present.0.{k}", axis=2) for k in ("key", "value")]
    nodes += [
        node("ReduceMean", "present.0.key", "memory", axes=[2], keepdims=0),
        node("Add", "embedded memory", "mixed"),
        node("MatMul", "mixed W", "logits"),
    ]
    inputs = {"input_ids": ids, "attention_mask": ids, "past_key_values.0.key": cache, "past_key_values.0.value": cache}
    weights = {name: decoders.weights()[name] for name in ("E", "W", "one")}
    proto = model(nodes, inputs, "logits present.0.key present.0.value", weights)
    shapes = [["batch_size", "length"], ["batch_size", "total"], *[["batch_size", 1, "past", decoders.WIDTH]] * 2]
    for value, shape in zip(proto.graph.input, shapes, strict=True):
        value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))
    onnx.save(proto, folder / "onnx/model.onnx")
    decoders.write_tokenizer(folder, model_type="gpt2", n_head=1, n_layer=1, n_embd=decoders.WIDTH)
    description = json.loads((folder / "tokenizer.json").read_text())
    description |= dict.fromkeys(("normalizer", "post_processor", "decoder"))
    (folder / "tokenizer.json").write_text(json.dumps(description))
    (folder / "tokenizer_config.json").write_text("{}")


def transformers_script(version):
    """From npm, by way of ortdiff's cache."""
    path = TRANSFORMERS.folder.with_name("test-scripts") / f"transformers-{version}.js"
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            with tarfile.open(npm.pack(f"{TRANSFORMERS.name}@{version}", Path(staging))) as archive:
                Path(staging, "script").write_bytes(archive.extractfile("package/dist/transformers.min.js").read())
            Path(staging, "script").replace(path)
    return path


@contextmanager
def server(folder, **headers):
    """Its URL, and the queue of what the page posts."""
    results = queue.SimpleQueue()

    class Handler(SimpleHTTPRequestHandler):
        extensions_map = TYPES

        def do_POST(self):
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def end_headers(self):
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            super().end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as running:
        threading.Thread(target=running.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_address[1]}/", results
        finally:
            running.shutdown()
