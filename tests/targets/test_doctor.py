import importlib.metadata
import sys

import onnxruntime
import pytest

from ortdiff.webgpu import adapters
from ortdiff.workflows import doctor


def test_onnxruntime_may_come_from_a_package_of_another_name(monkeypatch):
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: version(name.replace("onnxruntime", "absent")))
    monkeypatch.setattr(doctor, "runtime_availability", list)
    monkeypatch.setattr(doctor, "measure_arithmetic", lambda _: [])
    assert f"onnxruntime {onnxruntime.__version__}," in doctor.examine().versions


@pytest.mark.parametrize(("system", "advises_apt"), [("linux", True), ("win32", False), ("darwin", False)])
def test_without_an_adapter_only_linux_is_advised_to_use_apt(system, advises_apt, monkeypatch):
    for module in (doctor, adapters):
        monkeypatch.setattr(module, "list_adapters", tuple)
    monkeypatch.setattr(doctor, "runtime_availability", list)
    monkeypatch.setattr(sys, "platform", system)
    (check,) = doctor.examine().targets
    assert "no WebGPU adapter" in check.text
    assert ("apt install" in check.text) == advises_apt
