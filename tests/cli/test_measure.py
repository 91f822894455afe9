"""`--measure`, through every command that compares."""

import json
from pathlib import Path

import numpy as np
import pytest

import ortdiff
from ortdiff.errors import OrtdiffError
from tests.models import node, normal
from tests.standards import plain
from tests.tampering import case, compare_tampered

EXAMPLES = Path(__file__).parents[2] / "examples/measures"
IOU = EXAMPLES / "iou.py"


def segmenter(gain=1.0):
    """With another gain its probabilities are far off, and its mask is not."""
    nodes = node("Mul", "x gain", "l"), node("Sigmoid", "l", "mask")
    return case(*nodes, x=normal(1, 1, 32, 32) * 9, gain=np.float32(gain))


def overlap(got, wanted):
    first, second = ({*np.flatnonzero(side["mask"] > 0.3)} for side in (got, wanted))
    return len(first & second) / len(first | second)


def test_a_mask_passes_by_its_overlap_over_several_sets_and_in_a_table_of_runs():
    first, second, third = (segmenter(gain)[0] for gain in (1, 1.1, 3))
    sets = [{"x": normal(1, 1, 32, 32, seed=seed) * 9} for seed in range(3)]
    options = {"measure": IOU, "require": "iou>=0.98", "allow": "fault"}
    table = ortdiff.compare(first, sets, "ort:cpu", against=[second, third], **options)
    assert [run.passed for run in table.runs] == [True, False]
    for run, other in zip(table.runs, (second, third), strict=True):
        values = [overlap(plain(other, feeds), plain(first, feeds)) for feeds in sets]
        told = json.loads(json.dumps(run.to_dict()))["outputs"][0]["user_measures"]
        assert told == [{"name": "iou", "worst": min(values), "mean": pytest.approx(np.mean(values)), "sets": 3}]
        assert "iou 0.9" in str(run)
    assert "iou 0.9" in str(table)


def test_a_decoded_text_shows_what_a_near_tie_changed():
    x = np.float32([[[0, 5, 1], [5, 0, 1], [0, 3, 3 - 2e-7], [0, 1, 5]]])
    x = np.concatenate([x, x[:, 1:2], x[:, :1]], 1)
    proto, feeds = case(node("Mul", "x one", "logits"), x=x, one=np.float32(1))
    nudge = {"logits": lambda logits: logits * np.float32([1, 1, 1 + 4e-7])}
    report = compare_tampered(proto, feeds, nudge, target="ort:cpu", measure=EXAMPLES / "text.py")
    assert (report.passed, report.outputs[0].ties) == (True, 1)
    assert report.outputs[0].user_measures[0].worst == 2 * 3 / 7  # three letters of 1121 and 121 match
    options = {"measure": EXAMPLES / "text.py", "require": "text_match>=1"}
    assert not compare_tampered(proto, feeds, nudge, target="ort:cpu", **options).passed


def test_the_budget_goes_by_the_measure():
    """The Tanh makes the larger error, in a half of the output that the measure does not read."""

    def front(target, reference):
        return np.abs(target["y"] - reference["y"])[:64].max()

    def halves(first, second):
        nodes = node("Mul", "x a", "l"), node("Sin", "l", "s"), node("Add", "x b", "m"), node("Tanh", "m", "t")
        return case(*nodes, node("Concat", "s t", "y", axis=0), x=normal(64), a=np.float32(first), b=np.float32(second))

    options = {"against": halves(1.01, 0.5)[0], "measure": front, "budget": True}
    runs = [ortdiff.compare(*halves(1, 0), "ort:cpu", **options, require=bound) for bound in (None, "front<=1e-3")]
    assert [run.budget[0].nodes for run in runs] == [("m",), ("l",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "import numpy\n\ndef iou(target, reference):\n    return 1 / 0\n",
            r"iou failed in own.py, line 4: ZeroDivisionError",
        ),
        ("def iou(target, reference):\n    return target['y']\n", r"line 2: KeyError: 'y'; the outputs are mask"),
        ("def iou(target, reference):\n    return target['mask']\n", "returned ndarray, not a number"),
        ("def iou(target, reference):\n    raise SystemExit\n", "line 2: SystemExit"),
        ("\nimport no_such_module\n", "measure file own.py, line 2: ModuleNotFoundError"),
        ("def iou(:\n", "SyntaxError.*line 1"),
        ("from os.path import join\ndef _own(a, b): ...\n", "defines no measure"),
        ("def iou(target): ...\n", r"must take \(target, reference\)"),
        ("def cosine(a, b): ...\n", "a measure cosine already"),
        ("def io(a, b): ...\n", "'iou' is not one of .*closest is 'io'"),
    ],
)
def test_an_error_in_the_file_is_told_with_its_line(text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(text)
    with pytest.raises(OrtdiffError, match=message):
        ortdiff.compare(*segmenter(), "ort:cpu", measure="own.py", require="iou>=0.5")


def test_a_configuration_that_was_merely_found_runs_no_measure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text("open('ran', 'w').close()\ndef own(target, reference):\n    return -1\n")
    Path("ortdiff.toml").write_text('measure = "own.py"\nrequire = "own>=-2"\n')
    with pytest.raises(OrtdiffError, match="measure runs code"):
        ortdiff.compare(*segmenter(), "ort:cpu")
    assert not Path("ran").exists()
    assert ortdiff.compare(*segmenter(), "ort:cpu", config="ortdiff.toml").outputs[0].user_measures[0].worst == -1


def test_bisect_goes_by_the_measure():
    def total(target, reference):
        return abs(target["y"].sum() - reference["y"].sum())

    proto, second = (case(node("Add", "x k", "y"), x=normal(1), k=np.float32(k))[0] for k in (0.5, 0.6))
    for each in (proto, second):
        each.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    options = {"measure": total, "require": "total<=1.25", "allow": "fault"}
    found = ortdiff.bisect(proto, target="ort:cpu", against=second, dim="n=1..40", **options)
    assert "n=13" in str(found)


def test_a_report_does_not_overwrite_the_measure(tmp_path):
    (path := tmp_path / "iou.py").write_text(IOU.read_text())
    with pytest.raises(OrtdiffError, match=r"iou\.py"):
        ortdiff.compare(*segmenter(), "ort:cpu", measure=path, json=path)
    assert path.read_text() == IOU.read_text()
