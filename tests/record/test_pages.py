"""Recording web applications, and replaying them on the release that they ran on."""

import base64
import json
import re
import shutil
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import ortdiff
from ortdiff import OrtdiffError
from ortdiff.recorder import page
from ortdiff.targets.web.browser import Browser
from ortdiff.targets.web.hosts import Host, find_browser, may_have_gpu
from tests.models import model, node, normal
from tests.record import applications
from tests.record.applications import ASK_WORKER, GENERATE, STATE_ON_GPU, server, write_page
from tests.record.test_programs import tensors
from tests.runtimes import RECENT_WEB, require

PATIENCE = 120  # seconds
PREPROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": 16, "do_normalize": False}

SCRIPT_AND_WORKER = f"""
const session = await ort.InferenceSession.create("picture.onnx", {{ executionProviders: ["webgpu"] }});
const {{ y }} = await session.run({{ pixel_values: new ort.Tensor(wave(768), [1, 3, 16, 16]) }});
const bundle = URL.createObjectURL(await (await fetch("worker.js")).blob());
await finish([[...y.data], await ({ASK_WORKER})(bundle)]);"""

FEED_BLUE_FIRST = """
const canvas = new OffscreenCanvas(16, 16).getContext("2d");
canvas.drawImage(await createImageBitmap(await (await fetch("photo.png")).blob()), 0, 0, 16, 16);
const { data } = canvas.getImageData(0, 0, 16, 16);
const pixels = Float32Array.from({ length: 768 }, (_, at) => data[(at % 256) * 4 + 2 - (at >> 8)] / 255);
const executionProviders = [{ name: "webgpu", preferredLayout: "NCHW", noSuchOption: 1 }];
const session = await ort.InferenceSession.create("picture.onnx", { executionProviders });
for (const values of [new Float32Array(768), pixels])
  await session.run({ pixel_values: new ort.Tensor(values, [1, 3, 16, 16]) });
close();"""


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "site").mkdir()
    onnx.save(applications.picture_model(), folder / "picture.onnx")
    return folder


def without_recorder(url, results):
    with closing(Browser(Host(find_browser(), on_swiftshader=not may_have_gpu()), f"{url}#alone")):
        return results.get(timeout=PATIENCE)


def record_unchanged(site, **headers):
    with server(site, **headers) as (url, results):
        recording = ortdiff.record(url, "rec", headless=True)
        result = results.get_nowait()
        assert result == without_recorder(url, results)
    return recording, result


@pytest.mark.parametrize("target", ["web-jsep@1.20.1", "web@1.23.2", RECENT_WEB])
def test_a_script_tag_and_a_minified_worker_whose_state_stays_on_the_gpu(site, target):
    release = write_page(site, target, SCRIPT_AND_WORKER)
    applications.write_counter(site)
    (site / "worker.js").write_bytes((release.folder / release.bundle).read_bytes() + f"\n{STATE_ON_GPU}".encode())
    recording, (_, steps) = record_unchanged(site, Content_Security_Policy="connect-src 'self' blob:")
    assert set(steps[1::2]) == {"gpu-buffer"}
    assert recording.runs == {"picture": 1, "counter": 8}
    states, nexts = tensors("rec/counter", "input_1.pb"), tensors("rec/counter", "output_1.pb")
    assert np.array_equal(states[:7], [np.full(8, 3), *nexts[:6]])
    assert np.isnan(nexts[7]).sum() == 2
    table = ortdiff.compare("rec")
    assert [(run.model, run.target, run.passed) for run in table.runs] == [
        ("picture", target, True),
        ("counter", target, True),
    ]


@pytest.mark.parametrize(("version", "target"), [("3.1.1", "web-jsep@1.20.1"), ("4.3.2", "web@1.31.0-dev")])
def test_transformers_js_generating_text(site, version, target):
    write_page(site, f"transformers.js@{version}", GENERATE, head="")
    applications.write_language_model(site / "models/tiny")
    shutil.copy(applications.transformers_script(version), site / "transformers.js")
    recording, [text] = record_unchanged(site)
    assert (len(text.split()), recording.runs) == (7, {"model": 4})
    assert [cache.shape[2] for cache in tensors("rec/model", "input_2.pb")] == [0, 3, 4, 5]
    report = ortdiff.compare("rec", text=["w3 w5 w7", "w1 w3 w5 w7"])
    assert report.target.startswith(target)
    [finding] = [finding for finding in report.findings if finding.fails]
    assert "lacks 1 value at its start" in finding.message
    assert "In run 1 the application fed what the text 'w3 w5 w7' gives." in report.notes


def test_two_commands_name_a_conv_that_the_release_gets_wrong(site, run):
    window = {"kernel_shape": [3, 3], "dilations": [1, 1], "strides": [2, 2], "auto_pad": "SAME_UPPER"}
    nodes = [node("Neg", "x", "a"), node("Conv", "a w", "b", "strided", **window)]
    proto = model([*nodes, node("Tanh", "b", "y")], {"x": normal(1, 4, 8, 8)}, constants={"w": normal(4, 4, 3, 3) / 6})
    body = f"""ort.env.wasm.proxy = true;
const bytes = Uint8Array.from(atob("{base64.b64encode(proto.SerializeToString()).decode()}"), (c) => c.charCodeAt(0));
const session = await ort.InferenceSession.create(bytes, {{ executionProviders: ["webgpu"] }});
await session.run({{ x: new ort.Tensor(wave(256), [1, 4, 8, 8]) }});
close();"""
    write_page(site, "web-jsep@1.27.0", body)
    assert run("record site --headless --output rec").status == 0
    result = run("rec --no-workaround --json report.json")
    report = json.loads(Path("report.json").read_text())
    assert (result.status, report["target"]) == (1, "web-jsep@1.27.0")
    assert [finding["nodes"] for finding in report["findings"] if finding["kind"] == "fault"] == [["strided"]]
    assert "wrong in 1 of 1 run, just as the target's are here" in " ".join(report["notes"])
    assert run("rec --target web-jsep@1.29.0").status == 0


def test_a_page_that_feeds_channels_in_the_wrong_order(site, run):
    rows, columns = np.mgrid[:64, :64]
    Image.fromarray(np.uint8(np.dstack([rows * 3, 120 + 90 * np.sin(columns / 9), rows + columns]))).save("photo.png")
    shutil.copy("photo.png", site)
    (site / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    write_page(site, RECENT_WEB, FEED_BLUE_FIRST)
    assert run("record site --headless --output rec").status == 0
    assert json.loads(Path("rec/recording.json").read_text())["models"][0]["provider_options"] == {
        "preferredLayout": "NCHW"
    }
    for _ in ("with its preprocessor", "without"):
        result = run("rec --image photo.png --target wgpu")
        assert result.status == 1
        assert re.search("run 2.*channel order is wrong: red and blue are swapped", " ".join(result.out.split()))
        assert "scale" not in result.out
        Path("rec/picture/preprocessor_config.json").unlink(missing_ok=True)


def test_the_recorder_as_an_import_offers_a_file(site, run):
    assert run("record --script site/recorder.js").status == 0
    body = f"""await ({ASK_WORKER})("worker.js");
let saved = "";
while (!saved.includes('"number":11')) {{  // the last run that is kept, on its way from the worker
  await new Promise((done) => setTimeout(done, 50));
  const response = await fetch(document.querySelector("a[download]")?.href).catch(() => new Response());
  saved = String.fromCharCode(...new Uint8Array(await response.arrayBuffer()));
}}
await finish(saved);"""
    release = write_page(site, RECENT_WEB, body, head='<script type="module">import "/recorder.js";</script>')
    applications.write_counter(site)
    (site / "worker.js").write_text(f'importScripts("recorder.js", "ort/{release.bundle}"){STATE_ON_GPU}')
    with server(site) as (url, results):
        Path("recording.ortdiff").write_bytes(without_recorder(url, results).encode("latin-1"))
    assert ortdiff.record("recording.ortdiff", "rec").runs == {"counter": 8}
    assert ortdiff.compare("rec", target="wgpu").passed


def test_a_file_that_was_saved_in_format_1_opens_and_a_damaged_one_does_not():
    saved = Path(__file__).with_name("format_1.ortdiff")
    assert ortdiff.record(saved, "rec").runs == {"counter": 8}
    Path("cut.ortdiff").write_bytes(saved.read_bytes()[:-5])
    with pytest.raises(OrtdiffError, match=r"cut\.ortdiff is damaged"):
        ortdiff.record("cut.ortdiff", "other")
    assert not Path("other").exists()


def test_a_page_without_the_runtime(site, monkeypatch):
    require("web")
    monkeypatch.setattr(page, "UNSTARTED_SECONDS", 1.0)
    (site / "index.html").write_text('<script src="ort.js"></script><script>ort.env</script>')
    with pytest.raises(OrtdiffError, match=r"(?s)nothing was recorded.*ort\.js gave status 404.*ort is not defined"):
        ortdiff.record(site, "rec", headless=True)
    assert not Path("rec").exists()


def test_a_runtime_that_does_not_start_says_why(site):
    body = 'ort.env.wasm.wasmPaths = "/missing/"; await ort.InferenceSession.create("picture.onnx").finally(close);'
    write_page(site, "web@1.20.1", body)
    with pytest.raises(OrtdiffError, match=r"(?s)nothing was recorded.*did not start: .*missing"):
        ortdiff.record(site, "rec", headless=True)


def test_a_page_that_runs_for_ever_is_closed(site, monkeypatch):
    monkeypatch.setattr(page, "REPEATING_SECONDS", 2.0)
    body = """const session = await ort.InferenceSession.create("picture.onnx");
for (let step = 1; ; step++) {
  await session.run({ pixel_values: new ort.Tensor(wave(768, step), [1, 3, 16, 16]) });
  await new Promise((done) => setTimeout(done, 20));
}"""
    write_page(site, "web@1.20.1", body)
    assert "brought nothing new" in ortdiff.record(site, "rec", headless=True, runs=2).notes[0]


def test_an_unreachable_url(run):
    require("web")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = run(f"record http://127.0.0.1:{closed.getsockname()[1]} --headless --output rec")
    assert (result.status, Path("rec").exists()) == (2, False)
    assert "cannot open http://127.0.0.1" in result.err


def test_the_page_does_not_get_the_null_that_a_new_browser_gives_first():
    browser = """
    const answers = [null, "an adapter"];
    globalThis.GPU = class { async requestAdapter() { return answers.shift(); } };
    Object.defineProperty(globalThis, "navigator", { value: { gpu: new GPU() } });
    """
    program = f"{browser}{page._FIRST_REQUEST}navigator.gpu.requestAdapter().then(console.log);"
    assert subprocess.run(["node", "-e", program], capture_output=True, text=True).stdout == "an adapter\n"
