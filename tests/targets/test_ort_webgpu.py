import signal
import threading
from dataclasses import replace

import numpy as np
import pytest

import ortdiff
from ortdiff.errors import OrtdiffError
from ortdiff.targets import isolated, ort_webgpu, spare
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.ort_webgpu import OrtWebGpuTarget
from ortdiff.targets.runtime import NO_F16
from ortdiff.targets.survey import BACKEND, in_dawn
from ortdiff.webgpu import adapters
from ortdiff.webgpu.adapters import choose_adapter
from tests.models import node, normal
from tests.runtimes import assert_works, defects, descendants, endless_loop, large_mean, require, run, start, survivors


@pytest.fixture
def started():
    """The processes that the test has started and that still run."""
    require("ort-webgpu")
    spare.dismiss()
    others = set(descendants())
    return lambda: survivors(set(descendants()) - others, seconds=0)


def on_swiftshader(**settings):
    """For tests that rely on one driver's limits and habits."""
    require("web")
    return start("ort-webgpu", adapter="swiftshader", **settings)


def test_a_known_defect_is_blamed_on_its_node():
    report = ortdiff.compare(*large_mean(), require("ort-webgpu"), config=False)
    assert [finding.nodes for finding in defects(report)] == [["norm"]]
    assert "WebGPU plugin" in report.target_description


def test_shaders_outlive_pieces_until_a_reset(tmp_path, monkeypatch):
    dump = tmp_path / "shaders.txt"
    monkeypatch.setenv("ORT_WEBGPU_EP_SHADER_DUMP_FILE", str(dump))
    with on_swiftshader() as target:
        assert_works(target)
        assert_works(target)
        assert dump.read_text().count("Start ===") == 1
        target.reset()
        assert_works(target)
        assert dump.read_text().count("Start ===") == 2


def test_expanded_functions_are_placed_one_by_one():
    nodes = [node("Mish", "x", "a"), node("MeanVarianceNormalization", "a", "b"), node("Softsign", "b", "y")]
    with start("ort-webgpu") as target:
        assert run(target, nodes, {"x": normal(2, 3, 4, 4)}, opset=18).placement == {0: "target", 1: "cpu", 2: "cpu"}


def test_an_error_that_is_only_logged_is_an_error():
    nodes = [node("Expand", "x huge", "a"), node("Slice", "a start end", "y")]
    constants = {"huge": np.array([2**16, 2**15 - 1]), "start": np.array([0, 0]), "end": np.array([1, 1])}
    with on_swiftshader(provider_options={"validationMode": "wgpuOnly"}, optimization="disabled") as target:
        outcome = run(target, nodes, {"x": normal(1)}, constants, as_shipped=True)
    assert "WebGPU device error" in outcome.error


def test_a_crash_is_an_error_and_the_target_goes_on(started):
    with start("ort-webgpu") as target:
        assert_works(target)
        (child,) = started()
        threading.Timer(0.3, child.send_signal, [signal.SIGKILL]).start()
        assert "crashed" in target.run(*endless_loop()).error
        target.reset()
        assert_works(target)
    spare.dismiss()
    assert not started()


def test_closing_during_the_start_leaves_nothing(started):
    start("ort-webgpu").close()
    assert not started()


def test_the_next_target_takes_over_the_idle_child_and_finds_it_clean(started, tmp_path, monkeypatch):
    dump = tmp_path / "shaders.txt"
    monkeypatch.setenv("ORT_WEBGPU_EP_SHADER_DUMP_FILE", str(dump))
    children = []
    for _ in range(3):
        with start("ort-webgpu") as target:
            assert_works(target)
            children += started()
    assert len(children) == 3 and len(set(children)) == 1
    assert dump.read_text().count("Start ===") == 3


@pytest.mark.parametrize("change", ["environment", "options", "death", "failure"])
def test_an_idle_child_that_may_not_do_is_replaced(started, change, monkeypatch):
    with start("ort-webgpu") as target:
        assert_works(target)
        (first,) = started()
        if change == "failure":
            assert run(target, [node("Reshape", "x shape", "y")], {"x": normal(3), "shape": np.array([7])}).error
    if change == "environment":
        monkeypatch.setenv("LP_NUM_THREADS", "1")
    if change == "death":
        first.kill()
        survivors([first])
    with start("ort-webgpu", provider_options={"preferredLayout": "NCHW"} if change == "options" else {}) as target:
        assert_works(target)
    assert not survivors([first])  # it was killed, and not waited for
    assert len(started()) == 1


def test_an_idle_child_ends_by_itself(started, monkeypatch):
    monkeypatch.setattr(spare, "IDLE_SECONDS", 0.1)
    with start("ort-webgpu") as target:
        assert_works(target)
        children = started()
    assert children and not survivors(children)


def test_it_can_be_held_to_wgpus_adapter():
    require("ort-webgpu")
    with OrtWebGpuTarget(TargetSettings(), same_adapter=True) as target:
        assert str(choose_adapter()) in target.description
        assert_works(target)


def test_held_to_an_adapter_that_it_rejects_it_takes_no_other_and_asks_only_once(started, monkeypatch):
    choose_adapter()  # wgpu has listed its adapters before Dawn loses them
    monkeypatch.setenv("VK_ICD_FILENAMES", "/no/such/other.json")
    monkeypatch.setenv("VK_DRIVER_FILES", "/no/such/other.json")
    spawned, real = [], isolated.Child
    monkeypatch.setattr(isolated, "Child", lambda *arguments: spawned.append(1) or real(*arguments))
    for ask in (lambda target: target.description, assert_works):
        target = OrtWebGpuTarget(TargetSettings(), same_adapter=True)
        with target, pytest.raises(OrtdiffError, match=r"rejects .*to check its kernels, .*--target ort-webgpu"):
            ask(target)
    assert len(spawned) == 1 and not started()


def test_a_gpu_is_found_under_dawns_backend_and_no_software_adapter_moves_up(monkeypatch):
    listed = [("GPU", "Other", False), ("GPU", BACKEND, False), ("llvmpipe", BACKEND, True), ("llvmpipe", "GL", True)]
    found = [adapters.Adapter(i, name, backend, "", soft, True, None) for i, (name, backend, soft) in enumerate(listed)]
    monkeypatch.setattr(adapters, "list_adapters", lambda: found)
    gpu, software = in_dawn(found[0]), in_dawn(found[2])
    assert (gpu.index, *gpu.environment.values()) == (0, "*lvp*,*swiftshader*")
    assert (software.index, *software.environment.values()) == (1, "*swiftshader*")
    with pytest.raises(OrtdiffError, match=f"needs a {BACKEND} adapter"):
        in_dawn(found[3])


def test_float16_support_is_the_runtimes_own_and_not_wgpus(monkeypatch):
    """On Windows wgpu has none on any GPU."""
    with start("ort-webgpu") as target:
        if NO_F16 in target.description:
            pytest.skip("this adapter has no shader-f16")
    monkeypatch.setattr(ort_webgpu, "in_dawn", lambda chosen: replace(in_dawn(chosen), has_f16=False))
    with OrtWebGpuTarget(TargetSettings(), same_adapter=True) as target:
        assert NO_F16 not in target.description
    with on_swiftshader() as target:
        assert NO_F16 in target.description
        assert_works(target)


def test_without_an_adapter_it_says_what_to_install(monkeypatch):
    require("ort-webgpu")
    monkeypatch.setenv("VK_ICD_FILENAMES", "/no/such/driver.json")
    monkeypatch.setenv("VK_DRIVER_FILES", "/no/such/driver.json")
    monkeypatch.setattr(ort_webgpu, "swiftshader_manifest", lambda: None)
    with start("ort-webgpu") as target, pytest.raises(OrtdiffError, match=r"no adapter to run on.*install"):
        assert_works(target)


def test_an_unknown_adapter_is_refused():
    with start("ort-webgpu", adapter="Voodoo") as target, pytest.raises(OrtdiffError, match="no adapter matches"):
        assert_works(target)
