import shutil
from fnmatch import fnmatch

import huggingface_hub
import onnx
import pytest

from ortdiff import OrtdiffError
from ortdiff.model.hub import resolve
from ortdiff.model.load import load_model
from tests.models import model, node, normal


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A repository on disk, behind the two functions of the hub's client."""
    remote, cache = tmp_path / "remote", tmp_path / "cache"
    (remote / "onnx").mkdir(parents=True)
    for name in ("decoder_model_q4", "encoder_model_q4", "encoder_model", "model[1]"):
        proto = model([node("Add", "x w", "y")], {"x": normal(400)}, constants={"w": normal(400)})
        onnx.save(proto, remote / "onnx" / f"{name}.onnx", save_as_external_data=True, location=f"{name}.bin")
    for name in ("tokenizer.json", "onnx/config.json", "modeling.py"):
        (remote / name).write_text("{}")

    def download(repository, revision, allow_patterns, **_):
        if (repository, revision) not in [("me/mine", None), ("me/mine", "v2"), ("me/mine", "refs/pr/1")]:
            raise OSError("404 Not Found")
        for name in files_in(remote):
            if any(fnmatch(name, pattern) for pattern in allow_patterns):
                (cache / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(remote / name, cache / name)
        return str(cache)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: files_in(remote))
    return cache


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("names", [["decoder_model_q4", "encoder_model_q4"], ["model[1]"]])
def test_a_model_comes_with_what_it_needs_and_nothing_else(cache, names):
    path = resolve(f"hf://me/mine@v2/onnx/{names[0]}.onnx")
    assert load_model(path).constants["w"].shape == (400,)
    models = {f"onnx/{name}.{suffix}" for name in names for suffix in ("onnx", "bin")}
    assert files_in(cache) == {"tokenizer.json", "onnx/config.json", *models}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hf://me", "not of the form"),
        ("hf://me/mine/../x.onnx", "not of the form"),
        ("hf://me/mine", "add the path of a model"),
        ("hf://me/mine/encoder_model.onnx", "the closest is 'onnx/encoder_model.onnx'"),
        ("hf://me/other/model.onnx", "cannot fetch hf://me/other: 404"),
    ],
)
def test_a_wrong_address(cache, source, message):
    with pytest.raises(OrtdiffError, match=message):
        resolve(source)


@pytest.mark.parametrize("revision", ["refs/pr/1", "refs%2Fpr%2F1"])
def test_a_pull_request_is_a_revision(cache, revision):
    assert resolve(f"hf://me/mine@{revision}/onnx/encoder_model.onnx") == cache / "onnx/encoder_model.onnx"


def test_any_other_source_is_left_alone(tmp_path):
    assert all(resolve(source) is source for source in ("model.onnx", tmp_path, b"hf://", None))
