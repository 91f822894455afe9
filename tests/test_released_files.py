"""Windows cannot replace or delete a mapped file, so a call must leave none of the user's mapped."""

import gc
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import ortdiff
from ortdiff.model.load import load_model
from tests.models import model, node

pytestmark = pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="macOS does not list mappings")

FEEDS = {"x": np.arange(6000, dtype=np.float32)}
BUCKETS = model([node("Div", "x d", "q"), node("Floor", "q", "y")], FEEDS, None, {"d": np.full(6000, 300, "f")})


@pytest.fixture(params=["inline", "external"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr("ortdiff.model.skim.SKIMMED_FROM_BYTES", 0)
    path = tmp_path / "model.onnx"
    copy = onnx.load_from_string(BUCKETS.SerializeToString())
    onnx.save(copy, path, save_as_external_data=request.param == "external", location="model.onnx_data")
    gc.disable()
    yield path
    gc.enable()


def mapped_beside(path):
    names = {Path(mapping.path).name for mapping in psutil.Process().memory_maps()}
    return names & {file.name for file in path.parent.iterdir()}


def test_a_loaded_model_is_mapped(path):
    loaded = load_model(path)
    assert loaded.constants["d"][0] == 300 and mapped_beside(path)


def test_compare_leaves_no_file_mapped(path):
    report = ortdiff.compare(path, FEEDS, "wgpu", config=False)
    assert report.findings and not mapped_beside(path)


def test_fix_leaves_no_file_mapped(path):
    report = ortdiff.fix(path, path.with_name("fixed.onnx"), FEEDS, "wgpu", config=False)
    assert report.repair.changes and not mapped_beside(path)
