import shutil
import signal
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime_ep_webgpu
import pytest

import ortdiff
from ortdiff.errors import OrtdiffError
from ortdiff.targets import base, isolated, open_target, ort_webgpu
from ortdiff.targets.base import NoAdapter, TargetSettings
from ortdiff.targets.ort_webgpu import OrtWebGpuTarget
from ortdiff.targets.survey import BACKEND, Adapter, Survey, in_dawn
from ortdiff.targets.web.browser import swiftshader_manifest
from ortdiff.webgpu import adapters
from ortdiff.webgpu.adapters import choose_adapter
from tests.adapters import unavailable
from tests.models import node, normal
from tests.runtimes import assert_works, defects, descendants, endless_loop, large_mean, require, run, start, survivors


@pytest.fixture
def started():
    """The processes that the test has started and that still run."""
    require("ort-webgpu")
    others = set(descendants())
    return lambda: survivors(set(descendants()) - others, seconds=0)


def require_swiftshader():
    return swiftshader_manifest() or unavailable(
        "no Chromium is installed in its usual folder, so there is no SwiftShader"
    )


def on_swiftshader(**settings):
    """For tests that rely on one driver's limits and habits."""
    require_swiftshader()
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
        target.reset()  # which also closes the file
        assert dump.read_text().count("Start ===") == 1
        assert_works(target)
        target.reset()
        assert dump.read_text().count("Start ===") == 2


def test_expanded_functions_are_placed_one_by_one():
    nodes = [node("Mish", "x", "a"), node("MeanVarianceNormalization", "a", "b"), node("Softsign", "b", "y")]
    with start("ort-webgpu") as target:
        assert run(target, nodes, {"x": normal(2, 3, 4, 4)}, opset=18).placement == {0: "target", 1: "cpu", 2: "cpu"}


def test_an_error_that_is_only_logged_is_not_lost():
    nodes = [node("Expand", "x huge", "a"), node("Slice", "a start end", "y")]
    constants = {"huge": np.array([2**16, 2**15 - 1]), "start": np.array([0, 0]), "end": np.array([1, 1])}
    with on_swiftshader(provider_options={"validationMode": "wgpuOnly"}, optimization="disabled") as target:
        outcome = run(target, nodes, {"x": normal(1)}, constants, as_shipped=True)
    assert "WebGPU device error" in (outcome.complaint or outcome.error)


def test_a_crash_is_an_error_and_the_target_goes_on(started):
    with start("ort-webgpu") as target:
        assert_works(target)
        (child,) = started()
        threading.Timer(0.3, child.send_signal, [signal.SIGKILL]).start()
        assert "crashed" in target.run(*endless_loop()).error
        target.reset()
        assert_works(target)
    assert not started()


def test_closing_during_the_start_leaves_nothing(started):
    start("ort-webgpu").close()
    assert not started()


def test_it_takes_wgpus_adapter_where_it_can():
    with start("ort-webgpu") as target, open_target("wgpu", TargetSettings()) as own:
        assert target.adapter.name == own.adapter.name


def test_an_adapter_that_it_rejects_gives_way_to_swiftshader_and_is_asked_only_once(started, monkeypatch):
    require_swiftshader()
    monkeypatch.setenv("LP_NUM_THREADS", "1")  # nothing is known yet of this environment
    gone = Adapter("Voodoo", True, False, 0, dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), "/no/such.json"))
    found = [gone, *Survey().candidates("swiftshader", swiftshader_manifest())]
    monkeypatch.setattr(OrtWebGpuTarget, "_candidates", lambda self: found)
    spawned = spoil_starts(monkeypatch, kills=())
    for _ in range(2):
        with start("ort-webgpu") as target:
            assert_works(target)
            assert target.adapter == base.Adapter("SwiftShader", has_f16=False, is_software=True)
            assert "rejects Voodoo" in target.notes()[0]
    assert len(spawned) == 3 and not started()


def spoil_starts(monkeypatch, kills):
    """Kills the children with these numbers as they start. Returns the list of all children."""
    spawned, real = [], isolated.Child

    def spawn(*arguments):
        spawned.append(child := real(*arguments))
        if len(spawned) - 1 in kills:
            child.process.kill()
        return child

    monkeypatch.setattr(isolated, "Child", spawn)
    return spawned


@pytest.mark.parametrize("victim", [0, 1], ids=["the provider", "the survey"])
def test_a_child_that_is_killed_once_as_it_starts_is_no_rejected_adapter(victim, monkeypatch):
    with start("ort-webgpu") as target:
        best = target.adapter
    monkeypatch.setenv("LP_NUM_THREADS", str(2 + victim))
    spawned = spoil_starts(monkeypatch, kills=[victim])
    with start("ort-webgpu") as target:
        assert_works(target)
        assert (target.adapter, target.notes(), len(spawned)) == (best, [], 3)


def test_a_child_that_always_dies_is_an_error_and_no_lack_of_an_adapter(monkeypatch):
    with start("ort-webgpu") as target:
        assert target.description
    spawned = spoil_starts(monkeypatch, kills=range(9))
    with start("ort-webgpu") as target, pytest.raises(OrtdiffError, match=r"cannot start.*crashed") as raised:
        assert_works(target)
    assert not isinstance(raised.value, NoAdapter) and len(spawned) == 2


def test_a_local_build_of_the_plugin_is_a_target(tmp_path):
    library = Path(onnxruntime_ep_webgpu.get_library_path())
    shutil.copy(library, tmp_path)
    require("ort-webgpu")
    with OrtWebGpuTarget(TargetSettings(), f"ort-webgpu@{tmp_path}") as target:
        assert_works(target)
        assert "(local build)" in target.description
        assert target.recipe()["library"] == str(tmp_path / library.name)
    with pytest.raises(OrtdiffError, match="names neither"):
        OrtWebGpuTarget(TargetSettings(), "ort-webgpu@0.4.0")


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
        if not target.adapter.has_f16:
            pytest.skip("this adapter has no shader-f16")
    monkeypatch.setenv("LP_NUM_THREADS", "4")
    denied = replace(in_dawn(choose_adapter()), has_f16=False)
    monkeypatch.setattr(OrtWebGpuTarget, "_candidates", lambda self: [denied])
    with start("ort-webgpu") as target:
        assert target.adapter.has_f16


def test_an_adapter_without_float16_is_none_for_a_model_that_needs_it():
    with on_swiftshader() as target:
        assert_works(target)
        with pytest.raises(NoAdapter, match=r"float16, which SwiftShader cannot.*lavapipe"):
            run(target, [node("Neg", "x", "y")], {"x": np.float16([1])})


def test_weights_that_are_only_stored_in_float16_need_no_shader_f16():
    nodes, weights = [node("Cast", "w", "wide", to=1), node("Mul", "x wide", "y")], {"w": np.float16([2, 3])}
    with on_swiftshader() as target:
        for as_shipped in (False, True):
            assert run(target, nodes, {"x": np.float32([1, 2])}, weights, as_shipped).tensors["y"].tolist() == [2, 6]
        with pytest.raises(NoAdapter):
            run(target, [*nodes, node("Neg", "w", "z")], {"x": np.float32([1, 2])}, weights)


def test_without_an_adapter_it_says_what_to_install(monkeypatch):
    require("ort-webgpu")
    monkeypatch.setenv("VK_ICD_FILENAMES", "/no/such/driver.json")
    monkeypatch.setenv("VK_DRIVER_FILES", "/no/such/driver.json")
    monkeypatch.setattr(ort_webgpu, "swiftshader_manifest", lambda: None)
    with start("ort-webgpu") as target, pytest.raises(NoAdapter) as raised:
        assert_works(target)
    assert raised.value.reason == "the WebGPU provider has no adapter to run on"
    assert raised.value.cure.startswith("install")


def test_an_unknown_adapter_is_refused():
    with start("ort-webgpu", adapter="Voodoo") as target, pytest.raises(OrtdiffError, match="no adapter matches"):
        assert_works(target)
