"""Fetching and caching releases, against a stand-in for npm."""

import sys

import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.targets import releases_between
from ortdiff.targets.web.release import find_release
from ortdiff.targets.web.versions import RUNTIME

NPM = """
import io, json, os, sys, tarfile
command, package, *options = sys.argv[1:]
versions = ["1.20.0", "1.9.0", "1.16.3", "1.17.1", "1.17.3", "1.17.0-esmtest.20240411-1abb64e894"]
versions += ["1.20.0-dev.20241016-2b8fc5529b", "1.20.0-dev.20240821-909209e016"]
loads = {"3.0.0": "1.20.0-dev.20241016-2b8fc5529b", "3.10.0": "1.17.3", "3.9.0": "^1.17", "4.0.0": "1.20.0"}
loads |= {"4.0.0-next.11": "1.20.0", "4.0.0-next.2": "1.20.0"}
def answer(value, status=0):
    print(json.dumps(value))
    sys.exit(status)
if os.environ.get("NPM_STATE") == "offline":
    answer({"error": {"code": "ENOTFOUND", "summary": "the network is down"}}, 1)
if options[0] == "versions":
    answer({"onnxruntime-web": versions, "@huggingface/transformers": list(loads)}[package])
if options[0] == "dependencies.onnxruntime-web":
    answer(loads[package.removeprefix("@huggingface/transformers@")])
assert package.removeprefix("onnxruntime-web@") in versions
assert "--ignore-scripts" in options
path = os.path.join(next(o for o in options if "destination" in o).partition("=")[2], "package.tgz")
with tarfile.open(path, "w:gz") as archive:
    for name in ("dist/ort.webgpu.min.js", "dist/ort.all.min.js", "dist/ort-wasm.wasm", "dist/../../../ort-wasm.js"):
        entry = tarfile.TarInfo("package/" + name)
        entry.size = 50_000
        archive.addfile(entry, io.BytesIO(os.urandom(entry.size)))
if os.environ.get("NPM_STATE") == "truncating":
    os.truncate(path, 80_000)
answer([])
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    (tmp_path / "npm").write_text(f"#!{sys.executable} -S{NPM}")
    (tmp_path / "npm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ORTDIFF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "onnxruntime-web"


@pytest.mark.parametrize(
    ("target", "version", "bundle"),
    [
        ("web", "1.20.0", "ort.webgpu.min.js"),
        ("web-jsep@1.17", "1.17.3", "ort.all.min.js"),
        ("web-jsep@1.16.3", "1.16.3", "ort.webgpu.min.js"),
        ("web-wasm", "1.20.0", "ort.all.min.js"),
        ("web@dev", "1.20.0-dev.20241016-2b8fc5529b", "ort.webgpu.min.js"),
        ("web@1.20.0-dev", "1.20.0-dev.20241016-2b8fc5529b", "ort.webgpu.min.js"),
        ("web@1.20.0-dev.20240821", "1.20.0-dev.20240821-909209e016", "ort.webgpu.min.js"),
        ("transformers.js", "1.20.0", "ort.webgpu.min.js"),
        ("transformers.js@3", "1.17.3", "ort.all.min.js"),
        ("transformers.js@3.0.0", "1.20.0-dev.20241016-2b8fc5529b", "ort.all.min.js"),
    ],
)
def test_a_release_is_fetched_once_and_then_works_offline(target, version, bundle, cache, monkeypatch):
    release = find_release(target)
    assert (release.version, release.bundle) == (version, bundle)
    assert set(release.files()) == {bundle, "ort-wasm.wasm"}
    assert [path.name for path in cache.iterdir()] == [version]
    monkeypatch.setenv("NPM_STATE", "offline")
    assert find_release(target) == release


@pytest.mark.parametrize(("state", "message"), [("truncating", "cannot store"), ("offline", "network is down")])
def test_a_failed_download_leaves_nothing_in_the_cache(state, message, cache, monkeypatch):
    monkeypatch.setenv("NPM_STATE", state)
    with pytest.raises(OrtdiffError, match=message):
        find_release("web@1.17.1")
    assert RUNTIME.cached() == list(cache.glob("*")) == []


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("web@1.17.2", "try 1.17.1 or 1.17.3"),
        ("web@1.20.0-dev.20240901", "try 1.20.0-dev.20240821-909209e016 or 1.20.0-dev.20241016-2b8fc5529b"),
        ("transformers.js@3.5.0", "no transformers.js 3.5.0; try 3.0.0 or 3.9.0"),
        ("transformers.js@2.17.2", "too old"),
        ("transformers.js@3.9.0", "does not pin"),
        ("transformers.js@.", "not a version of transformers.js"),
        ("web@9", "try 1.20.0"),
        ("web@1.15.1", "too old"),
        ("web@", "neither a version"),
        ("web@../no/such/build", "neither a version"),
        ("web@/", "holds no build"),
    ],
)
def test_a_bad_version_says_what_to_try(target, message):
    with pytest.raises(OrtdiffError, match=message):
        find_release(target)


@pytest.mark.parametrize(
    ("kind", "old", "new", "nightlies", "versions"),
    [
        ("web", "1.16.3", "latest", False, "1.16.3 1.17.1 1.17.3 1.20.0"),
        ("web-wasm", "1.16", "1.17", True, "1.16.3 1.17.1 1.17.3"),
        ("web-jsep", "1.17.3", "dev", True, "1.17.3 1.20.0-dev.20240821-909209e016 1.20.0-dev.20241016-2b8fc5529b"),
        ("web", "1.20.0-dev.20240821", "1.20.0", False, "1.20.0-dev.20240821-909209e016 1.20.0"),
        ("transformers.js", "3.0.0", "4", False, "3.0.0 3.9.0 3.10.0 4.0.0"),
        ("transformers.js", "3.10.0", "4", True, "3.10.0 4.0.0-next.2 4.0.0-next.11 4.0.0"),
    ],
)
def test_a_range_lists_its_releases_in_order_and_offline_too(kind, old, new, nightlies, versions, monkeypatch):
    expected = [f"{kind}@{version}" for version in versions.split()]
    assert releases_between(kind, old, new, nightlies=nightlies) == expected
    monkeypatch.setenv("NPM_STATE", "offline")
    assert releases_between(kind, old, new, nightlies=nightlies) == expected


def test_offline_a_range_is_made_of_what_the_cache_holds(cache, monkeypatch):
    for version in ("1.20.0", "1.16.3", "1.17.3"):
        (cache / version).mkdir(parents=True)
    monkeypatch.setenv("NPM_STATE", "offline")
    assert releases_between("web", "1.16.3", "1.20.0") == ["web@1.16.3", "web@1.17.3", "web@1.20.0"]
    with pytest.raises(OrtdiffError, match="network is down"):
        releases_between("web", "1.17.1", "1.20.0")


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("web", "1.20.0", "1.17.1", "reversed.* as in 1.17.1..1.20.0"),
        ("web", "1.17.3", "1.17", "is empty"),
        ("web", "", "1.17", "must be a version"),
        ("web", "1.17.2", "1.20.0", "no onnxruntime-web 1.17.2; try 1.17.1 or 1.17.3"),
        ("web", "1.9.0", "1.20.0", "too old"),
        ("wgpu", "1", "2", "takes no @version"),
        ("wbe", "1", "2", "the closest is 'web'"),
    ],
)
def test_a_bad_range_says_what_is_wrong(kind, old, new, message):
    with pytest.raises(OrtdiffError, match=message):
        releases_between(kind, old, new)


def test_without_npm_it_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(OrtdiffError, match="npm is needed"):
        find_release("web@1.17.1")


def test_only_the_runtimes_files_of_a_local_folder_are_served(tmp_path):
    dist = tmp_path / "app" / "node_modules" / "onnxruntime-web" / "dist"
    dist.mkdir(parents=True)
    for name in ("ort.all.js", "ort-wasm.wasm", "secret.txt"):
        (dist / name).touch()
    assert set(find_release(f"web-jsep@{tmp_path / 'app'}").files()) == {"ort.all.js", "ort-wasm.wasm"}
