"""The processes that are timed besides ortdiff's command line: `python jobs.py JOB MODEL INPUTS`."""

import os
import sys
import time

import numpy as np


def webgpu_session(model):
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as plugin

    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    options = ort.SessionOptions()
    options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name()][:1], {})
    session = ort.InferenceSession(model, options, enable_fallback=False)
    if plugin.get_ep_name() not in session.get_providers():
        sys.exit("ONNX Runtime's WebGPU provider did not start")
    return session


def polygraphy(model, feeds, webgpu):
    """Through its Python API, since its command line cannot load the WebGPU plugin."""
    from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator
    from polygraphy.constants import MARK_ALL

    exposed = BytesFromOnnx(ModifyOutputs(OnnxFromPath(model), outputs=MARK_ALL))()
    second = (lambda: webgpu_session(exposed)) if webgpu else SessionFromOnnx(exposed)
    runners = [OnnxrtRunner(SessionFromOnnx(exposed), name="cpu"), OnnxrtRunner(second, name="target")]
    Comparator.compare_accuracy(Comparator.run(runners, data_loader=[feeds]))


def plain(model, feeds, webgpu):
    """One run on each side, with no comparison: what no checker can beat."""
    import onnxruntime as ort

    ort.InferenceSession(model).run(None, feeds)
    (webgpu_session(model) if webgpu else ort.InferenceSession(model)).run(None, feeds)


def plain_web(model, feeds):
    """The same with onnxruntime-web as the second side, in the page that ortdiff serves."""
    import onnxruntime as ort

    from ortdiff.model.load import load_model
    from ortdiff.model.piece import cut
    from ortdiff.targets import open_target
    from ortdiff.targets.base import TargetSettings

    with open_target("web", TargetSettings()) as target:
        ort.InferenceSession(model).run(None, feeds)
        target.admit(loaded := load_model(model))
        if error := target.run(cut(loaded, loaded.graph.nodes, loaded.graph.outputs, as_shipped=True), feeds).error:
            sys.exit(error)


def timed_twice(prepare):
    """The first inference includes preparing the model, as a user's does."""
    start = time.perf_counter()
    run = prepare()
    run()
    middle = time.perf_counter()
    run()
    print(f"RESULT first {middle - start:.2f} s, second {time.perf_counter() - middle:.2f} s")


def provider_inference(model, feeds):
    import onnxruntime  # noqa: F401  imports stay outside the timing on both sides

    def prepare():
        session = webgpu_session(model)
        return lambda: session.run(None, feeds)

    timed_twice(prepare)


def kernel_inference(model, feeds):
    from ortdiff import backend
    from ortdiff.targets.base import TargetSettings
    from ortdiff.targets.wgpu import WgpuTarget

    def prepare():
        prepared = backend.prepare(model)
        prepared.target = WgpuTarget(TargetSettings())  # Piper's two random nodes run on the CPU, as the provider's do
        return lambda: prepared.run(feeds)

    timed_twice(prepare)


def api_loop(model, feeds):
    import ortdiff

    times = []
    for _ in range(6):
        start = time.perf_counter()
        ortdiff.compare(model, feeds, "wgpu")
        times.append(time.perf_counter() - start)
    print(f"RESULT first {times[0]:.2f} s, then {np.median(times[1:]):.3f} s a call")


def hunt(*subject, seconds=30):
    import ortdiff

    tried = ortdiff.hunt(*subject, target="ort-webgpu", seconds=seconds).hunt.tried
    print(f"RESULT {tried / seconds:.1f} tries a second")


def application(model, feeds):
    """A program that runs its model for three seconds."""
    import onnxruntime as ort

    session, runs, start = ort.InferenceSession(model), 0, time.perf_counter()
    while time.perf_counter() - start < 3:
        session.run(None, feeds)
        runs += 1
    print(f"RESULT {3000 / runs:.3f} ms a run")


def record(model, feeds):
    import tempfile

    import ortdiff

    with tempfile.TemporaryDirectory() as scratch:
        ortdiff.record([sys.executable, __file__, "application", *sys.argv[2:]], f"{scratch}/recording")


JOBS = {
    "hunt-graphs": lambda model, feeds: hunt(),
    "hunt-inputs": hunt,
    "application": application,
    "record": record,
    "polygraphy-cpu": lambda model, feeds: polygraphy(model, feeds, webgpu=False),
    "polygraphy-webgpu": lambda model, feeds: polygraphy(model, feeds, webgpu=True),
    "plain-cpu": lambda model, feeds: plain(model, feeds, webgpu=False),
    "plain-webgpu": lambda model, feeds: plain(model, feeds, webgpu=True),
    "plain-web": plain_web,
    "provider": provider_inference,
    "kernels": kernel_inference,
    "api-loop": api_loop,
}

if __name__ == "__main__":
    JOBS[sys.argv[1]](sys.argv[2], dict(np.load(sys.argv[3])))
