"""The bare command also checks the release that the project ships."""

import json

import pytest

import ortdiff
from ortdiff.targets.web import npm
from ortdiff.workflows.project import project_releases
from tests.runtimes import OLD_JSEP, fused_activation, require

DEV = "1.22.0-dev.20250409-89f8206ba4"
LOCKS = {
    "node_modules/onnxruntime-web/package.json": '{"version": "%s"}',
    "package-lock.json": '{"packages": {"node_modules/a/node_modules/onnxruntime-web": {"version": "1.99.0"}, '
    '"node_modules/onnxruntime-web": {"version": "%s"}}}',
    "npm-shrinkwrap.json": '{"dependencies": {"onnxruntime-web": {"version": "%s"}}}',
    "pnpm-lock.yaml": "packages:\n\n  not-onnxruntime-web@9.0.0:\n\n  onnxruntime-web@%s:\n    resolution: {}\n",
    "yarn.lock": 'onnxruntime-web@^1.17.0, onnxruntime-web@1.x:\r\n  version "%s"\r\n  resolved "x"\r\n',
    "bun.lock": '{"packages": {\n    "onnxruntime-web": ["onnxruntime-web@%s", "", {}],\n}}',
    "deno.lock": '{"npm": {\n    "onnxruntime-web@%s": {}\n}}',
}


def write(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode())


def targets(folder):
    return [each.target for each in project_releases(folder)]


@pytest.mark.parametrize("version", ["1.20.1", DEV])
@pytest.mark.parametrize("name", LOCKS)
def test_each_lock_file_at_or_above_the_folder(tmp_path, name, version):
    write(tmp_path, name, LOCKS[name] % version)
    assert targets(tmp_path / "public/models") == [f"web-jsep@{version}"]


@pytest.mark.parametrize("version", [".", "file:../build", "1.14.0", "1.20.1/../x"])
def test_only_a_version_with_webgpu_is_taken(tmp_path, version):
    for name, text in LOCKS.items():
        write(tmp_path, name, text.replace("1.99.0", "") % version)
    assert targets(tmp_path) == []


def test_transformers_js_stands_for_its_runtime_unless_the_project_imports_that_too(tmp_path):
    berry = (
        '"@huggingface/transformers@npm:^3":\n  version: 3.8.1\n\n"onnxruntime-web@npm:1.20.1":\n  version: 1.20.1\n'
    )
    write(tmp_path, "yarn.lock", berry)
    assert targets(tmp_path) == ["transformers.js@3.8.1"]
    write(tmp_path, "package.json", json.dumps({"dependencies": {"onnxruntime-web": "1.20.1"}}))
    assert targets(tmp_path) == ["transformers.js@3.8.1", "web-jsep@1.20.1"]


def test_npm_does_not_read_the_projects_settings(tmp_path, monkeypatch):
    require("web")
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "package.json", "{}")
    write(tmp_path, ".npmrc", f"offline=true\ncache={(tmp_path / 'cache').as_posix()}")
    assert npm.view("onnxruntime-web@1.20.1", "version") == "1.20.1"


def test_the_bare_command_finds_what_only_the_projects_release_gets_wrong(tmp_path, monkeypatch):
    require("web"), require("ort-webgpu")
    monkeypatch.chdir(tmp_path)
    report = ortdiff.compare(*fused_activation())
    assert report.passed
    assert "No browser release was checked" in str(report)
    write(tmp_path, "node_modules/onnxruntime-web/package.json", json.dumps({"version": OLD_JSEP.partition("@")[2]}))
    report = ortdiff.compare(*fused_activation(), workaround=False)
    assert {finding.target for finding in report.findings if finding.fails} == {OLD_JSEP}


@pytest.mark.parametrize(("ci", "status"), [("", 0), ("true", 2)])
def test_a_release_that_cannot_run_is_no_pass_in_ci(ci, status, tmp_path, monkeypatch):
    require("ort-webgpu")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CI", ci)
    write(tmp_path, "node_modules/onnxruntime-web/package.json", json.dumps({"version": "1.20.1"}))
    report = ortdiff.compare(*fused_activation(), browser="no-such-browser")
    assert report.status == status
    assert "web-jsep@1.20.1 was not checked" in " ".join(str(report).split())
