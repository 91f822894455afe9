"""What the native provider and both kinds of web build have in common."""

from dataclasses import replace

import numpy as np
import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests.models import node, normal
from tests.runtimes import OLD_JSEP, RECENT_WEB, assert_works, endless_loop, run, start

CPU = open_target("ort:cpu", TargetSettings())


@pytest.fixture(scope="module", params=["ort-webgpu", RECENT_WEB, OLD_JSEP])
def target(request):
    with start(request.param) as started:
        yield started


def test_each_node_says_where_it_ran(target):
    feeds, constants = {"x": normal(1, 3, 8, 8)}, {"w": normal(40, 3, 3, 3, seed=1)}
    window = {"kernel_shape": [3, 3], "strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4}
    nodes = [
        node("Conv", "x w", "conv", "a (b)\n[CPUExecutionProvider] é", **window),  # renamed, and wrapped in Transposes
        node("Selu", "conv", "selu", "conv_token_1"),  # has no kernel
        node("Relu", "selu", "relu"),
        node("Hardmax", "relu", "hardmax"),
    ]
    outcome = run(target, nodes, feeds, constants)
    assert outcome.placement == {0: "target", 1: "cpu", 2: "target", 3: "cpu"}
    np.testing.assert_allclose(outcome.tensors["relu"], run(CPU, nodes, feeds, constants).tensors["relu"], atol=1e-4)


def test_tensors_of_every_kind_arrive_unchanged(target):
    feeds = {
        "long": np.array([2**62 + 1, -3]),
        "flags": np.array([[True, False, True]]),
        "half": np.float16([0.1, -65504, 6e-8]),
        "byte": np.uint8([255]),
        "double": np.array([np.pi]),
        "scalar": np.array(np.nan, np.float32),
        "text": np.array(["a", "é"], object),
    }
    outcome = run(target, [node("Identity", name, f"{name}.out") for name in feeds], feeds)
    assert outcome.error is None
    for name, value in feeds.items():
        np.testing.assert_array_equal(outcome.tensors[f"{name}.out"], value, strict=True)


def test_an_empty_tensor_keeps_its_shape(target):
    outcome = run(target, [node("Selu", "x", "y")], {"x": normal(0, 3)})
    assert outcome.tensors["y"].shape == (0, 3)


def test_an_error_comes_in_the_runtimes_words_and_the_target_goes_on(target):
    outcome = run(target, [node("Reshape", "x shape", "y")], {"x": normal(3), "shape": np.array([7])})
    assert "cannot be reshaped" in outcome.error  # the old release throws a bare number
    target.reset()
    assert_works(target)


def test_a_hang_is_an_error_and_the_target_goes_on(target):
    assert_works(target)
    with target.configured(replace(target.settings, timeout=1.5)):
        outcome = target.run(*endless_loop())
    assert "hung" in outcome.error
    target.reset()
    assert_works(target)


def test_float16_runs_or_is_refused_but_is_never_a_fault(target):
    nodes, feeds = [node("Neg", "x", "y")], {"x": np.float16([1, 2])}
    if not target.adapter.has_f16:
        with pytest.raises(OrtdiffError, match="float16"):
            run(target, nodes, feeds)
    else:
        assert run(target, nodes, feeds).tensors["y"].tolist() == [-1, -2]
    target.reset()


def test_nodes_can_be_forced_to_the_cpu_by_their_own_names(target):
    nodes = [node("Neg", "x", "a", "first"), node("Abs", "a", "b", "with, comma"), node("Exp", "b", "y", "last")]
    for names, expected in {"first,last": ["cpu", "target", "cpu"], "with, comma": ["target", "cpu", "target"]}.items():
        with target.configured(replace(target.settings, provider_options={"forceCpuNodeNames": names})):
            if target.name == OLD_JSEP:
                with pytest.raises(OrtdiffError, match="no provider option 'forceCpuNodeNames'"):
                    run(target, nodes, {"x": normal(4)})
            else:
                assert list(run(target, nodes, {"x": normal(4)}).placement.values()) == expected
    target.reset()
