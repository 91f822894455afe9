import json
from pathlib import Path

import pytest

from ortdiff import OrtdiffError
from ortdiff.evidence import Elements, Spoiled, Where
from ortdiff.findings import KINDS, Finding
from ortdiff.gate.baseline import Baseline, read_baseline
from ortdiff.gate.config import resolve_options
from ortdiff.gate.decide import apply_gate
from ortdiff.report.data import FindingReport, Report
from ortdiff.results import Comparison, TargetReport
from tests.reports import row

STORED = Path(__file__).parent / "format_1"  # never edit these: they stand for users' files


def finding(kind, nodes, **fields):
    evidence = (
        Spoiled((fields["tensor"],), atol=1.0) if kind == "output" and "tensor" in fields else Elements(Where(1, 1, ()))
    )
    rule = kind if "/" in kind else f"{kind}/any"
    return Finding(
        rule, tuple(nodes.split() if isinstance(nodes, str) else nodes), fields.pop("evidence", evidence), **fields
    )


def report(nodes, findings=(), target="wgpu"):
    return Comparison([TargetReport(target, "an adapter", "nodes")], list(nodes), list(findings))


@pytest.fixture(autouse=True)
def no_words(monkeypatch):
    """The gate must not need a finding's text."""
    monkeypatch.setattr("ortdiff.report.sentences.message", lambda finding: "")


def gated(made, baseline=None, options=None, **given):
    if baseline is not None and not isinstance(baseline, Baseline):
        baseline = Baseline(json.loads(json.dumps(gated(baseline).to_dict())))
    result = apply_gate(made, options or resolve_options(given, False), baseline)
    findings = list(map(FindingReport.of, made.findings, result.decisions))
    return Report("model.onnx", "", made.targets[0].name, "", made.nodes, findings, notes=result.notes)


def with_findings(*findings, target="wgpu"):
    return report([row("/a/Div", "Div"), row("/a/Floor", "Floor"), row("/b/Div", "Div")], findings, target)


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_and_their_overrides(kind):
    def passes(target="wgpu", **options):
        return gated(with_findings(finding(kind, "/a/Div"), target=target), **options).passed

    assert passes() == (kind not in ("fault", "boundary", "precision", "output", "unchecked"))
    assert passes("web") == (kind not in ("fault", "boundary", "precision", "output"))
    assert passes(atol=0) == (passes() and kind != "drift")
    assert not passes("web", fail_on=kind)
    assert passes(allow=kind, atol=0)


@pytest.mark.parametrize(
    ("waivers", "passes"),
    [
        ([{"node": "/a/*"}], True),
        ([{"op": "Div"}, {"op": "Floor", "kind": "boundary"}], True),
        ([{"kind": "boundary"}], True),
        ([{"node": "/a/Floor"}], False),
        ([{"node": "/a/*", "op": "Div"}], False),
        ([{"node": "/a/*", "kind": "hazard"}], False),
    ],
)
def test_a_waiver_must_cover_every_node(waivers, passes):
    made = gated(with_findings(finding("boundary", "/a/Div /a/Floor")), waivers=waivers)
    assert made.passed == passes == bool(made.findings[0].excused)


def test_a_partial_waiver_names_what_is_left_and_a_nodeless_finding_needs_a_kind():
    made = gated(with_findings(finding("unchecked", "/a/Div /b/Div")), waivers={"node": "/a/*"})
    assert "not at /b/Div" in made.findings[0].remarks[0]
    assert not gated(with_findings(finding("output", [])), waivers={"node": "*"}).passed


def test_rules_without_effect_are_reported():
    waivers = [{"node": "/a/Flor"}, {"op": "Floor"}, {"op": "Div"}]
    made = gated(with_findings(finding("hazard", "/a/Div")), waivers=waivers, tolerances={"op": "div", "atol": 1})
    assert made.notes == [
        "The waiver for node /a/Flor matches no node; the closest is '/a/Floor'.",
        "The waiver for op Floor matches no finding.",
        "The tolerance for op div matches no node; the closest is 'Div'.",
    ]


def test_a_tolerance_for_some_nodes_gates_only_those():
    rule = {"op": "Floor", "atol": 1}
    assert gated(with_findings(finding("drift", "/a/Div")), tolerances=rule).passed
    assert not gated(with_findings(finding("drift", "/a/Div /a/Floor")), tolerances=rule).passed
    assert not gated(with_findings(finding("drift", "/a/Div")), tolerances=rule, rtol=1e-3).passed


@pytest.mark.parametrize(
    ("now", "passes"),
    [
        (finding("fault", "/a/Div", size=0.1), True),
        (finding("fault", "/a/Div", size=0.19), True),
        (finding("fault", "/a/Div", size=0.21), False),
        (finding("fault", "/a/Div", size=None), False),
        (finding("fault", "/a/Div", size=float("nan")), False),
        (finding("fault", "/a/Div", size=0.1, count=2), False),
        (finding("fault", "/b/Div", size=0.01), False),
        (finding("fault", "/a/Div /b/Div", size=0.1), False),
        (finding("boundary", "/a/Div", size=0.1), False),
        (finding("hazard", "/b/Div"), True),
        (finding("output", "/b/Div", size=0.3, tensor="y"), True),
        (finding("output", "/a/Div", size=0.7, tensor="y"), False),
        (finding("output", "/a/Div", size=0.3, tensor="z"), False),
    ],
)
def test_the_baseline_excuses_what_is_neither_new_nor_clearly_worse(now, passes):
    earlier = with_findings(finding("fault", "/a/Div", size=0.1), finding("output", "/a/Div", size=0.3, tensor="y"))
    assert gated(with_findings(now), earlier).passed == passes


def test_a_known_fault_that_turns_to_nan_fails():
    def run(nonfinite):
        return report([row("a", atol=0.9, nonfinite=nonfinite)], [finding("fault", "a", size=1.0)])

    assert gated(run(0), run(0)).passed and not gated(run(3), run(0)).passed


def test_a_new_fallback_fails_on_a_runtime_too():
    def run(on_cpu):
        nodes = [row(name, ran_on="cpu" if name in on_cpu else "target") for name in "abc"]
        return report(nodes, [finding("unchecked", list(on_cpu), count=len(on_cpu))], "web")

    assert gated(run("a"), run("ab")).passed
    assert gated(run("ac"), run("ab"), allow="unchecked").passed
    assert gated(run("ac"), run("ab"), waivers={"node": "c"}).passed
    made = gated(run("ac"), run("ab"))
    assert not made.passed and made.findings[0].remarks == ["1 node newly on the CPU: c"]


def test_drift_is_held_to_each_nodes_own_baseline():
    def run(small):
        return report([row("large", atol=5.0), row("small", atol=small)], [finding("drift", "large small", size=5)])

    assert gated(run(0.015), run(0.01), atol=1e-3).passed
    assert not gated(run(0.1), run(0.01), atol=1e-3).passed


def test_stored_files_of_format_1_still_open():
    options = resolve_options({}, STORED / "ortdiff.toml")
    assert options.tolerance_for("/decoder/Conv", "Conv") == (0.5, 1e-3)
    for kind, passes in (("boundary", True), ("fault", False)):
        made = report([row("n0", "Div"), row("n1", "Floor")], [finding(kind, "n0 n1", size=0.002)])
        assert gated(made, read_baseline(options.baseline), options).passed == passes


def test_what_covered_an_overflow_as_a_fault_covers_it_still():
    overflow, stall = (
        with_findings(finding(f"precision/{rule}", "/a/Div /b/Div", size=1.0, count=2))
        for rule in ("overflow", "sum-stall")
    )
    earlier = with_findings(finding("fault", "/a/Div", size=1.0), finding("fault", "/b/Div", size=1.0))
    for excuse in ({"baseline": earlier}, {"waivers": {"op": "Div", "kind": "fault"}}, {"allow": "fault"}):
        assert gated(overflow, **excuse).passed
        assert not gated(stall, **excuse).passed


def test_a_harmless_finding_fails_only_on_request_and_is_not_accepted_by_a_baseline():
    harmless = with_findings(finding("precision", "/a/Div", size=1.0, harmless="tolerated"))
    assert gated(harmless).passed
    assert not gated(harmless, fail_on="precision").passed
    assert not gated(with_findings(finding("precision", "/a/Div", size=1.0)), harmless).passed


def test_one_wrong_element_that_becomes_many_is_worse():
    def run(average):
        return report([row("a", atol=1.0, avg_diff=average)], [finding("fault", "a", size=1.0)])

    assert gated(run(0.005), run(0.004)).passed
    assert not gated(run(0.5), run(0.004)).passed


def test_a_baseline_of_another_model_is_refused_and_one_with_new_names_is_not():
    earlier = with_findings()
    with pytest.raises(OrtdiffError, match="another model"):
        gated(report([row("x", "Conv"), row("y", "Relu"), row("/b/Div", "Div")]), earlier)
    assert gated(report([row("x", "Div"), row("y", "Floor"), row("z", "Div")]), earlier).passed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "write one with --json"),
        ("", "not valid JSON"),
        ('{"x": [1]}', "not an ortdiff report"),
        ('{"format": 1, "nodes": [], "findings": [{"kind": "fault", "nodes": [], "size": Infinity}]}', "damaged"),
        ('{"format": 2}', "upgrade ortdiff"),
        ('{"format": 1, "nodes": [3], "findings": []}', "damaged"),
    ],
)
def test_bad_baselines(tmp_path, content, message):
    if content is not None:
        (tmp_path / "old.json").write_text(content)
    with pytest.raises(OrtdiffError, match=message):
        read_baseline(tmp_path / "old.json")
