"""From each input set's and each target's findings to one comparison, as a table."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ortdiff.evidence import Mistyped, Spoiled, TargetError
from ortdiff.results import NodeReport, TargetReport, TensorReport
from ortdiff.search.facts import Costed, Explained, Facts
from ortdiff.targets.base import Refusal
from ortdiff.verdict.conclude import conclude, smallest_atol
from ortdiff.verdict.merge import Checked, across_sets
from ortdiff.verdict.refused import refused
from tests.verdict.test_weigh import NEARLY, NODES, RIGHT, STOPPED, WRONG, charge, shipped


def row(name, atol=0.0, ran_on="target", within=True, **more):
    tensor = TensorReport(name, [1], "float32", atol, error=atol, within_tolerance=within, **more)
    return NodeReport(name, "Op", ran_on, "ok", [tensor])


def explained(result=RIGHT, rows=(), budget=None, rtol=0.0):
    nodes = {NODES[each.name].index: each for each in rows}
    run = SimpleNamespace(ledger=SimpleNamespace(nodes=nodes, smallest_rtol=rtol))
    return Explained(run, Facts(result), (), result.assessment, budget)


def part(name, *cases, sets=None, **one):
    sets = [explained(**one)] if sets is None else sets
    return Checked(TargetReport(name, "", "nodes"), sets, across_sets([cases], name))


def concluded(*parts, drift=False):
    return conclude(parts, report_drift=drift)


def output(*outputs, **evidence):
    return charge("output", "g").changed(evidence=Spoiled(outputs or ("y",), **evidence), tensor=(*outputs, "y")[0])


def test_a_cause_is_told_by_the_set_on_which_it_does_most():
    a, b, c = (charge("fault", name).changed(tensor=name) for name in "abc")
    sets = [[a.changed(effect=0.52, size=2.0)], [b.changed(effect=0.48, size=3.0)], [c.changed(effect=0.1, size=9.0)]]
    (case,) = across_sets(sets, "wgpu")
    finding = case.finding
    assert (finding.input_set, finding.target, finding.effect, finding.size) == (1, "wgpu", 0.48, 9.0)
    assert (finding.nodes, finding.count) == (("b", "a", "c"), 3)
    assert case.nodes == case.accused == tuple(NODES[name] for name in "bac")


def test_a_finding_without_figures_keeps_its_count_and_gets_no_size():
    (case,) = across_sets([[charge("hazard").changed(count=5)], [charge("hazard")]], "wgpu")
    assert across_sets([[charge("hazard")], [charge("hazard").changed(size=2.0)]], "t")[0].finding.input_set == 1
    assert (case.finding.count, case.finding.size) == (5, None)


def test_what_is_harmless_on_one_set_does_not_hide_another():
    harmless = charge("precision", "a").changed(harmless="tolerated", size=9.0)
    merged = [across_sets([[harmless], more], "t")[0].finding for more in ([charge("precision", "b")], [])]
    assert [(finding.nodes, finding.harmless) for finding in merged] == [(("b",), None), (("a",), "tolerated")]


def test_the_wrong_outputs_of_all_sets_are_one_finding():
    other = output().changed(evidence=TargetError("it threw"))
    (case,) = across_sets([[output("y")], [output("z", "k", caches=1, bypasses_waivers=True)], [other]], "t")
    seen = case.finding.evidence
    assert (seen.outputs, seen.caches, seen.bypasses_waivers, case.finding.count) == (("y", "z", "k"), 1, True, 1)


LOSS = charge("precision").changed(effect=1.0), output(follows_from=("precision",))


@pytest.mark.parametrize(
    ("own", "beside", "is_excused"),
    [
        (LOSS, [{}], True),
        (LOSS, [{"result": WRONG}], False),
        (LOSS, [{"result": STOPPED}], False),
        (LOSS, [{}, {"result": WRONG}], False),
        (LOSS, [{"sets": []}], False),
        (LOSS, [], False),
        (LOSS[:1], [{}], False),
        ((LOSS[0], output(follows_from=("precision", "fault"))), [{}], False),
        ((LOSS[0], output().changed(evidence=TargetError(""))), [{}], False),
    ],
)
def test_what_float16_loses_only_in_our_kernels_is_not_shipped(own, beside, is_excused):
    comparison = concluded(part("wgpu", *own, result=WRONG), *(part("runtime", **each) for each in beside))
    found = [(finding.harmless, finding.effect) for finding in comparison.findings]
    assert found == [("not-shipped", None)] if is_excused else (None, 1.0) in found
    assert comparison.outputs[0].within_tolerance == is_excused


def test_that_excuses_nothing_else_and_keeps_an_earlier_reason():
    tolerated = charge("precision", "b").changed(rule="precision/other", harmless="tolerated")
    comparison = concluded(part("wgpu", *LOSS, charge("fault"), tolerated, result=WRONG), part("runtime"))
    assert [finding.harmless for finding in comparison.findings] == [None, "not-shipped", "tolerated"]


def test_a_finding_of_both_targets_is_the_runtimes_and_a_hazard_that_came_true_goes():
    hazards = charge("hazard", "a"), charge("hazard", "b").changed(rule="hazard/other")
    comparison = concluded(part("wgpu", charge("fault"), *hazards), part("runtime", charge("fault")))
    assert [(f.rule, f.target) for f in comparison.findings] == [("fault/any", "runtime"), ("hazard/other", "wgpu")]


def test_findings_are_ordered_by_kind_and_then_by_effect():
    faults = [charge("fault").changed(rule=f"fault/{effect}", effect=effect) for effect in (None, 0.2, 0.7)]
    findings = concluded(part("t", charge("hazard", "b"), *faults)).findings
    assert [finding.rule for finding in findings] == ["fault/0.7", "fault/0.2", "fault/None", "hazard/any"]


def test_a_node_has_its_worst_figures_and_its_gravest_finding():
    sets = [explained(rows=[row("b", 2.0), row("a", 1.0)]), explained(rows=[row("a", 0.5), row("b", 3.0)])]
    beside = part("runtime", charge("fault", "b"), rows=[row("a", 9.0, "cpu"), row("b", 4.0), row("c")])
    comparison = concluded(part("wgpu", sets=sets), beside)
    assert [(n.name, n.outputs[0].atol, n.verdict) for n in comparison.nodes] == [("a", 1.0, "ok"), ("b", 4.0, "fault")]
    assert [finding.kind for finding in comparison.findings] == ["fault"]


def test_nodes_on_the_cpu_are_unchecked():
    (finding,) = concluded(part("t", rows=[row("a", ran_on="cpu"), row("b"), row("c", ran_on="cpu")])).findings
    assert (finding.rule, finding.nodes, finding.count) == ("unchecked/on-cpu", ("a", "c"), 2)


def test_the_budget_is_that_of_the_largest_error_that_has_one():
    def budget(name):
        return [Costed((NODES[name],), 0.5)]

    sets = [
        explained(WRONG, budget=budget("a")),
        explained(NEARLY, budget=budget("b")),
        explained(shipped(1), budget=[]),
    ]
    assert concluded(part("t", sets=[*sets, explained(STOPPED)])).budget[0].nodes == ("a",)
    assert [concluded(part("t", budget=given)).budget for given in (None, [])] == [None, []]


@pytest.mark.parametrize(
    ("rows", "result", "rtol", "expected"),
    [
        ([row("a", 0.012341, within=False), row("b", 0.001)], RIGHT, 0.5, (0.0124, 0.501, 0.012341)),
        ([row("a", 0.01, within=False), row("b", 0.25)], RIGHT, 0.0, (0.251, None, 0.01)),
        ([row("a", 0.01, within=False)], STOPPED, float("inf"), (0.0101, None, 0.01)),
        ([row("a", 0.01, within=False)], WRONG, 0.0, (0.351, None, 0.1)),
        ([row("a", 0.01, within=False, nonfinite=1)], RIGHT, 0.5, (None, None, 1e9)),
    ],
)
def test_drift_comes_with_the_smallest_tolerances_that_pass(rows, result, rtol, expected):
    checked = part("t", rows=rows, result=result, rtol=rtol)
    (finding,) = concluded(checked, drift=True).findings
    assert (finding.nodes, finding.evidence.nodes, finding.evidence.first_atol) == (
        ("a",),
        len(rows),
        rows[0].outputs[0].atol,
    )
    assert (finding.evidence.atol, finding.evidence.rtol, finding.size) == pytest.approx(expected)
    assert concluded(checked).findings == []


def test_outputs_alone_are_no_drift():
    assert concluded(part("t", rows=[row("a", 0.5)], result=WRONG), drift=True).findings == []
    assert smallest_atol([row("a", 0.5)], []) is None


def test_a_file_that_does_not_load():
    opset = Refusal("opset", "too new", 30, 21, "com.microsoft")
    twice = replace(opset, cause="node-names", name="same")
    types, *others = [
        case.finding for case in refused([Mistyped("n", "t", "float", "half")] * 2, [opset, twice], "web")
    ]
    assert (types.rule, types.nodes, types.count) == ("fault/invalid-types", ("n",), 2)
    assert [(f.rule, f.evidence.subject, f.target) for f in others] == [
        ("fault/refused-opset", "com.microsoft", "web"),
        ("fault/refused-node-names", "same", "web"),
    ]
    assert refused([], [], "web") == []


def test_a_tensor_that_was_not_measured_needs_no_tolerance():
    assert smallest_atol([row("a", 0.5, within=False), row("b", None)], []) == 0.501


def test_an_output_within_tolerance_is_no_drift():
    (finding,) = concluded(part("t", rows=[row("a", 1e-9, within=False)], result=NEARLY), drift=True).findings
    assert finding.size == 1e-9
