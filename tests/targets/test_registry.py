import re
from pathlib import Path

import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ort-webpgu", {}, "the closest is 'ort-webgpu'"),
        ("webjsep@1.20.1", {}, "the closest is 'web-jsep'"),
        ("cpu", {}, "the closest is 'ort:cpu'"),
        ("", {}, "unknown target"),
        ("wgpu@1.2", {}, "takes no @version"),
        ("ort:cpu@1.2", {}, "takes no @version"),
        ("transformers@3.8.1", {}, "the closest is 'transformers.js'"),
        ("web@1.20.0..1.22.0", {}, "only `ortdiff bisect` takes"),
        ("web-wasm", {"adapter": "0"}, "--adapter does not apply"),
        ("web-wasm", {"provider_options": {"a": "b"}}, "--provider-option does not apply"),
        ("web-wasm", {"session_options": {"enableGraphCapture": "1"}}, "applies only to the WebGPU provider"),
        ("wgpu", {"session_options": {"freeDimensionOverrides": "n:1"}}, "--session-option does not apply"),
        ("ort:cdua", {}, "if you meant 'ort:cuda', install a build that has it"),
        ("ort:cpuu", {}, "the closest is 'ort:cpu'"),
        ("ort:nosuch", {}, "ort:cpu; `ortdiff doctor` lists the targets"),
        ("ort:qnn", {}, "install a build that has it"),
        ("ort:webgpu", {}, "--target ort-webgpu"),
        ("web", {"arithmetic": "low"}, "--arithmetic does not apply to target 'web', only to wgpu"),
        ("ort-webgpu", {"kernels": (Path("k.py"),)}, "--kernels does not apply"),
        ("ort:cpu", {"adapter": "0"}, "--adapter does not apply"),
        ("ort:cpu", {"provider_options": {"a": "b"}}, "--provider-option does not apply"),
        ("wgpu", {"optimization": "basic"}, "--optimization does not apply"),
        ("wgpu", {"serve": 0}, "--serve does not apply"),
        ("web", {"serve": 0, "browser": "chromium"}, "--browser does not apply with --serve"),
        ("web", {"browser": "/no/such/browser"}, "is not a program"),
        ("ort-webgpu", {"provider_options": {"forceCpuNodes": "a"}}, "the closest is 'forceCpuNodeNames'"),
        ("ort-webgpu", {"provider_options": {"adapterIndex": "1"}}, "choose it with --adapter"),
    ],
)
def test_a_bad_choice_says_what_to_try(name, settings, message):
    with pytest.raises(OrtdiffError, match=re.escape(message)):
        open_target(name, TargetSettings(**settings))
