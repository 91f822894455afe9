import importlib.metadata

import onnxruntime

from ortdiff.workflows import doctor


def test_onnxruntime_may_come_from_a_package_of_another_name(monkeypatch):
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: version(name.replace("onnxruntime", "absent")))
    monkeypatch.setattr(doctor, "measure_arithmetic", lambda _: [])
    assert f"onnxruntime {onnxruntime.__version__}," in doctor.examine().versions
