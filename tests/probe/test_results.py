"""A site and a device's result without a browser: the frozen sample of format 1, and what is refused."""

import base64
import copy
import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ortdiff
from ortdiff import OrtdiffError, cli
from ortdiff.devices.site import RESULT_BYTES
from ortdiff.devices.site import site_of as site_of_model
from ortdiff.gate.options import Options
from ortdiff.report import html, markdown
from ortdiff.workflows import probe_fix
from ortdiff.workflows.fix import fix_and_report
from tests.models import model, node, normal
from tests.probe.visits import THREE_CAUSES, causes, edited, healthy, judged, site_of
from tests.runtimes import RECENT_WEB

# `three_defects` on SwiftShader, without the page and the runtime. It must never be edited.
SITE, RESULT = (Path(__file__).parent / "format_1" / name for name in ("site", "swiftshader.ortdiff"))
DOCUMENT = json.loads(gzip.decompress(RESULT.read_bytes()))


@pytest.fixture
def changed(tmp_path):
    return lambda change, name="changed.ortdiff": edited(RESULT, tmp_path / name, change)


def only_set(document):
    return document["models"][0]["sets"][0]


def healed(document):
    """As from a device on which every node, and so every output, is right."""
    document["witnesses"] = []
    for reading in only_set(document)["chunks"][0][0]["nodes"]:
        reading.pop("inputs", None)
        reading["score"] = 0
    feeds = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, SITE.glob("*/*/*.pb"))}
    outputs = onnxruntime.InferenceSession(SITE / "model/model.onnx").run(None, feeds)
    for kept, value in zip(only_set(document)["outputs"], outputs, strict=True):
        kept["data"] = base64.b64encode(value.tobytes()).decode()


def test_format_1_names_its_causes_and_their_share():
    report = judged(SITE, RESULT)
    assert causes(report) == THREE_CAUSES
    assert report.target_description.startswith("onnxruntime-web 1.31.1, Chromium 156 on Linux, SwiftShader")
    assert next(finding for finding in report.findings if finding.kind == "output").evidence.share > 0.99


def test_several_devices_give_a_table(changed, capsys, tmp_path):
    def other(document):
        healed(document)
        document["device"]["agent"] = "Mozilla/5.0 (iPhone; like Mac OS X) Version/26.0 Safari/604.1"
        document["arithmetic"] |= {"too_low": "11591", "dividend": "33", "divisor": "33", "quotient": "0.99999994"}

    targets = [word for path in (RESULT, changed(other)) for word in ("--target", f"device:{path}")]
    assert cli.run([str(SITE), *targets, "--no-config", "--json", str(tmp_path / "table.json")]) == 1
    wrong, right = json.loads((tmp_path / "table.json").read_text())["runs"]
    assert (wrong["passed"], right["passed"]) == (False, True)
    assert "Safari 26 on iOS" in right["target_description"]
    assert any("division is inexact" in note and "33 / 33 = 0.99999994" in note for note in right["notes"])


def test_right_outputs_do_not_pass_while_a_node_is_not_measured(changed):
    def unfinished(document):
        healed(document)
        del only_set(document)["chunks"][0][0]["nodes"][-2:]
        only_set(document)["stopped"] = "out of memory"

    with pytest.raises(OrtdiffError, match="2 nodes could not be measured there, from roots on: out of memory"):
        judged(SITE, changed(unfinished))


def test_the_strangers_text_stays_text(changed):
    text = "\x1b[2J<script>alert(1)</script>\u202e\ud800[x](http://x)"

    def hostile(document):
        document["device"]["adapter"]["description"] = text
        document["failures"] = [{"about": text, "error": text}]

    report = judged(SITE, changed(hostile))
    assert "\\x1b[2J<script>" in str(report) and all(line.isprintable() for line in str(report).split("\n"))
    assert b"<script>alert" not in html.render(report).encode()
    assert b"\x1b" not in markdown.render(report).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda data: data[:-20], "is damaged .it is cut off"),
        (lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:], "is damaged"),
        (lambda data: b"PK\3\4" + data, "not in an archive"),
        (lambda data: data + bytes(RESULT_BYTES), "is over 10 MB"),
        (lambda data: gzip.compress(b" " * (64 << 20), 1), "unpacks to more than any result"),
        (lambda data: gzip.compress(b"[" * 100_000), "is damaged"),
        (lambda data: gzip.compress(json.dumps({**DOCUMENT, "format": 2}).encode()), "needs a newer ortdiff"),
        (lambda data: gzip.compress(json.dumps({**DOCUMENT, "site": "0"}).encode()), "made by another site"),
    ],
)
def test_a_bad_file_is_refused(content, message, tmp_path):
    (tmp_path / "bad").write_bytes(content(RESULT.read_bytes()))
    with pytest.raises(OrtdiffError, match=message):
        judged(SITE, tmp_path / "bad")


def places(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield (*path, key)
        yield from () if key in ("limits", "features") else places(member, (*path, key))


ODD = [None, -1, 0, 7, 2**40, 1e300, True, "", "AAAA", "string", "float16", "int64", [], [2**20, 2**10], [0], {}]


@settings(max_examples=120)
@given(st.sampled_from(list(places(DOCUMENT))), st.sampled_from([*ODD, ...]))
def test_any_changed_field_gives_a_report_or_a_plain_refusal(tmp_path, path, value):
    parent = document = copy.deepcopy(DOCUMENT)
    for key in path[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    (tmp_path / "odd").write_bytes(gzip.compress(json.dumps(document).encode(), 1))
    try:
        assert str(judged(SITE, tmp_path / "odd")).startswith("FAIL")
    except OrtdiffError as error:
        assert "odd" in str(error) or "device" in str(error)


def test_a_result_is_judged_only_with_its_own_site_and_inputs(tmp_path):
    site = shutil.copytree(SITE, tmp_path / "site")
    with pytest.raises(OrtdiffError, match="ran the site's own inputs"):
        judged(site, RESULT, inputs={"x": normal(4, 6, 64, seed=5)})
    with pytest.raises(OrtdiffError, match="also reads or writes that file"):
        judged(site, shutil.copy(RESULT, tmp_path), json=tmp_path / RESULT.name)
    with pytest.raises(OrtdiffError, match="with the folder that `ortdiff probe` wrote"):
        judged(shutil.copytree(site / "model", tmp_path / "a/b") / "model.onnx", RESULT)
    (site / "model/weights0.bin").write_bytes(bytes(64 * 64 * 4))
    with pytest.raises(OrtdiffError, match=r"weights0\.bin is missing, or has changed"):
        judged(site, RESULT)


@pytest.mark.parametrize("change", [{"target": "ort-webgpu@lib"}, {"target": "web@page"}, {"digests": {"../x": ""}}])
def test_a_site_names_no_code_and_nothing_outside_it(change, tmp_path):
    manifest = shutil.copytree(SITE, tmp_path / "site") / "site.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(OrtdiffError, match=r"site\.json is damaged"):
        ortdiff.compare(manifest.parent, config=False)


def test_fix_rewrites_what_only_the_device_gets_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr(probe_fix, "find_browser", lambda: None)  # as on a machine without one
    report = ortdiff.fix(SITE, tmp_path / "fixed.onnx", target=f"device:{RESULT}", config=False)
    assert report.passed and "probe again" in str(report)
    assert {"shares", "real", "roots"} <= {name for change in report.repair.changes for name in change.nodes}
    assert [path.name for path in tmp_path.iterdir()] == ["fixed.onnx"]


def test_fix_does_not_pass_what_it_could_not_rewrite(tmp_path):
    def deaf(path, options, given):
        return fix_and_report(path, tmp_path / "fixed.onnx", None, Options(target="ort:cpu", inputs=options.inputs))

    options = Options(target=f"device:{RESULT}", inputs=SITE / "model")
    report = probe_fix.fix_site(*site_of_model(SITE / "model/model.onnx"), tmp_path / "fixed.onnx", options, None, deaf)
    assert {cause[1] for cause in causes(report)} == {"shares", "real"}


def test_a_site_holds_each_weight_once_and_stands_for_its_model(tmp_path):
    proto, feeds = healthy()
    site = site_of(tmp_path, proto, feeds, RECENT_WEB)
    weight = onnx.numpy_helper.to_array(proto.graph.initializer[0]).tobytes()
    assert sum(path.read_bytes().count(weight) for path in site.rglob("*") if path.is_file()) == 1
    assert not list(site.rglob("*.mjs"))
    assert ortdiff.compare(site, target="ort:cpu", config=False).passed


def test_nothing_is_written_over_or_left_behind(tmp_path, capsys):
    feeds = {"x": np.zeros(3, np.float32)}
    onnx.save(model([node("Identity", "x", "y")], feeds), path := tmp_path / "idle.onnx")
    for arguments, message in [
        (["--output", str(tmp_path)], "is in use"),
        (["--output", str(tmp_path / "site"), "--target", "wgpu"], "a page runs onnxruntime-web"),
        (["--output", str(tmp_path / "site"), "--target", RECENT_WEB], "nothing to run on a device"),
    ]:
        assert cli.run(["probe", str(path), "--no-config", *arguments]) == 2
        assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]
