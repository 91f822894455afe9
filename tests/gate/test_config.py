import dataclasses
from pathlib import Path

import pytest

from ortdiff import OrtdiffError
from ortdiff.cli.compare import command as compare_command
from ortdiff.gate.config import resolve_options
from ortdiff.gate.options import Options
from ortdiff.gate.values import OPTIONS


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    (root / ".git").mkdir(parents=True)
    (root / "sub").mkdir()
    monkeypatch.chdir(root)
    return root


def test_every_option_is_a_flag_and_a_key():
    fields = {field.name for field in dataclasses.fields(Options)} - {"config"}
    flags = {param.name for param in compare_command.params} - {"model", "config", "no_config", "version"}
    assert fields == set(OPTIONS) == flags | {"tolerances", "waivers"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ortdiff.toml", b'atol = 1e-3\nfail-on = ["hazard", "drift"]\ndims = {batch = 2}'),
        ("ortdiff.toml", b'\xef\xbb\xbfatol = "0.001"\r\nfail_on = "Hazard, drift,"\r\ndim = "batch=2"\r\n'),
        ("ortdiff.toml", b'[tool.ortdiff]\natol = 1e-3\nfail-on = "hazard,drift"\ndims.batch = 2'),
        (
            "pyproject.toml",
            b'[tool.ruff]\nx = 1\n[tool.ortdiff]\natol = 1e-3\nfail-on = "hazard,drift"\ndims.batch = 2',
        ),
    ],
)
def test_spellings_of_one_configuration(name, content):
    Path(name).write_bytes(content)
    expected = Options(atol=1e-3, fail_on=("hazard", "drift"), dims={"batch": 2}, config=Path(name))
    assert resolve_options({}) == expected


def test_paths_are_relative_to_the_file_and_the_search_stops_at_the_projects_root(project, monkeypatch):
    (project.parent / "ortdiff.toml").write_text('kernels = "outside.py"')
    assert resolve_options({}) == Options()
    Path("ortdiff.toml").write_text('inputs = ["x=a.npy", "b.npz"]\nkernels = "k.py"\nhtml = "r.html"\njson = "-"')
    Path("sub/pyproject.toml").write_text("[tool.ruff]")
    monkeypatch.chdir("sub")
    options = resolve_options({}, "../ortdiff.toml")
    assert options.inputs == [f"x={Path('../a.npy')}", Path("../b.npz")]
    assert (options.kernels, options.html, options.json) == ((Path("../k.py"),), Path("../r.html"), Path("-"))
    assert resolve_options({}, False) == Options()


@pytest.mark.parametrize(
    "line",
    [
        'kernels = "k.py"',
        'browser = "./run.sh"',
        'target = "web@sub"',
        'json = "../out.json"',
        'repro = "/tmp/bugs"',
        'html = "link/r.html"',
        'save-inputs = "~/x.npz"',
        'provider-options = { backend_path = "evil.so" }',
        'session-options = { "ep.context_file_path" = "x" }',
    ],
)
def test_a_file_that_was_merely_found_runs_no_code_and_writes_nowhere_else(line, project):
    Path("link").symlink_to(project.parent)
    Path("ortdiff.toml").write_text(line)
    with pytest.raises(OrtdiffError, match=r"pass --config ortdiff\.toml"):
        resolve_options({})
    assert resolve_options({}, "ortdiff.toml").config == Path("ortdiff.toml")


def test_a_found_file_may_write_inside_its_folder_and_yields_to_the_command_line():
    Path("ortdiff.toml").write_text(
        'json = "sub/r.json"\nkernels = "k.py"\nprovider-options = { preferredLayout = "NCHW" }'
    )
    options = resolve_options({"kernels": ["mine.py"]})
    assert (options.json, options.kernels) == (Path("sub/r.json"), (Path("mine.py"),))


def test_the_caller_wins_and_kinds_add_up():
    Path("ortdiff.toml").write_text('atol = 1\nallow = ["output", "unchecked"]\nfail-on = "hazard"')
    options = resolve_options({"atol": "0", "fail_on": ("output",), "target": None})
    assert (options.atol, options.allow, options.fail_on) == (0, ("unchecked",), ("hazard", "output"))


def test_later_tolerances_override_earlier_ones():
    rules = [{"op": ["Conv", "Gemm"], "atol": 2}, {"node": "layer[0]", "rtol": 3}, {"node": "layer*", "atol": 0}]
    options = resolve_options({"atol": 1, "tolerances": rules})
    asked = [("x", "Add"), ("x", "Gemm"), ("layer[0]", "Conv")]
    assert [options.tolerance_for(*node) for node in asked] == [(1, None), (2, None), (0, 3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("atoll = 1", "unknown key 'atoll'; the closest is 'atol'"),
        ("atol = -1", "atol: expected a number"),
        ("atol = nan", "atol: expected a number"),
        ("atol = true", "atol: expected a number"),
        ("seed = 1.5", "whole number"),
        ('fp16 = "no"', "true or false"),
        ('allow = "hazards"', "closest is 'hazard'"),
        ('allow = "fault"\nfail-on = "fault"', "in both"),
        ('fail_on = "drift"\nfail-on = "hazard"', "set twice"),
        ('[[waivers]]\nnodes = "a"', "unknown key 'nodes'; the closest is 'node'"),
        ('[[waivers]]\nreason = "everything"', "needs a node"),
        ('[[waivers]]\nnode = []\nkind = "fault"', "may be empty"),
        ('[[tolerances]]\nop = "Conv"', "an atol or an rtol"),
        ("atol = 1\n[tool.ortdiff]\nrtol = 1", "unknown key 'tool'"),
        ("atol = ", "not valid TOML"),
    ],
)
def test_bad_configurations(content, message):
    Path("ortdiff.toml").write_text(content)
    with pytest.raises(OrtdiffError, match=rf"^ortdiff\.toml.*{message}"):
        resolve_options({})


def test_a_named_file_must_exist_and_be_ours():
    Path("pyproject.toml").write_text("[tool.ruff]")
    Path("wide.toml").write_text("atol = 1", encoding="utf-16")
    for name, message in (("none.toml", "cannot read"), ("pyproject.toml", "has no"), ("wide.toml", "UTF-8")):
        with pytest.raises(OrtdiffError, match=message):
            resolve_options({}, name)


def test_the_documented_configuration_is_valid():
    page = (Path(__file__).parents[2] / "docs/ci.md").read_text(encoding="utf-8")
    Path("ortdiff.toml").write_text(page.split("```toml")[1].split("```")[0])
    options = resolve_options({})
    assert options.tolerance_for("/decoder/up", "Conv") == (0.05, None) and options.waivers[0].kind == ("hazard",)
