"""Where a figure suggests the opposite of the verdict, every format gives the reason beside it."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from ortdiff.evidence import NotChecked, Spoiled, Unstable
from ortdiff.findings import Finding
from ortdiff.gate.decision import Decision
from ortdiff.hunts import Hunt
from ortdiff.report import junit, lines, markdown, reasons, terminal
from ortdiff.report.data import FindingReport
from ortdiff.report.fix import ChangeReport, FixReport, Repair, Side
from ortdiff.results import BudgetEntry, Measures, OutputReport, PartReport, TargetReport, UserMeasureReport
from tests.reports import finding, report, row

CURE = "install Chromium, or a recent lavapipe"


def told(rule, evidence, *nodes, fails=False):
    return FindingReport.of(Finding(rule, nodes, evidence, tensor="waveform" if nodes else None), Decision(fails=fails))


def vocoder(*findings):
    """Its output is 107% off, and rounding noise alone moves it by 1,596%."""
    output = OutputReport("waveform", [1, 9], "float32", 114.0, within_tolerance=False, distance=1.07, floor=15.96)
    return report([row("/Resize", verdict="boundary", atol=0.3), row("/Sin")], findings, outputs=[output])


def unstable():
    return vocoder(told("amplifier/unstable-model", Unstable(("waveform",), 1.07, 15.96), "/Sin"))


def unstable_with_a_flip():
    spoiled = Spoiled(("waveform",), atol=114.0, error=0.7, floor_barred_by="finding")
    flip = finding("boundary", "/Resize", effect=0.0, fails=True)
    return vocoder(flip, told("output/beyond-tolerance", spoiled, "/Sin", fails=True))


def without_a_runtime():
    targets = [TargetReport("wgpu", "an adapter", "nodes"), TargetReport("ort-webgpu", "it has no adapter", None)]
    return report([row("n")], [told("unchecked/runtime", NotChecked("it has no adapter", CURE))], targets=targets)


def detector():
    parts = [
        PartReport("[:, :4]", "values", Measures(0.9999), 0.01),
        PartReport("[:, 4:]", "scores", Measures(0.5), 0.8),
    ]
    own = [UserMeasureReport("mask_iou", 0.91, 0.97, sets=3)]
    output = OutputReport("boxes", [1, 9], "float32", 0.0, measures=Measures(0.5), distance=0.8, conversion=0.6)
    return report([row("n")], outputs=[replace(output, parts=parts, ties=2, user_measures=own)])


def hunted():
    hunt = Hunt("graphs", 5120, {"Conv": 410}, 60.0, 7, on_cpu={"Pad": 3})
    return report([row("Conv#a0", verdict="fault", atol=0.5)], [finding("fault", "Conv#a0", fails=True)], hunt=hunt)


def repaired():
    change = ChangeReport("float32", ["n"], "computes in float32", None, None)
    sides = (Side(1000, None, [OutputReport("y", [1], "", atol, error=atol)]) for atol in (9.0, 0.0))
    return FixReport.of(report([row("n")]), Repair("a.onnx", "b.onnx", [change], *sides, stopped="time"))


REASONS = {
    hunted: ["tried 5,120 graphs in 60 s", "Conv ×410", "Never ran on the target: Pad"],
    repaired: ["FIXED", "stopped at its time limit", "computes in float32", "y: off by up to 9", "1,000 bytes"],
    unstable: ["rounding noise alone changes it altogether", "passes: the model is unstable"],
    unstable_with_a_flip: [
        "1 boundary error; the model is so unstable",
        "fails all the same: its values are wrong, and this model's rounding noise hides what that costs",
        "excuses it only once every node before it is right",
    ],
    without_a_runtime: [CURE],
    detector: ["mask_iou 0.91 at worst, 0.97 on average", "0.5 in [:, 4:]", "60% on any CPU", "changed 2 decisions"],
}


def junit_text(made):
    return " ".join(ElementTree.fromstring(junit.render(made).encode()).itertext())


@pytest.mark.parametrize("render", [str, markdown.render, junit_text])
@pytest.mark.parametrize("made", REASONS)
def test_each_text_format_has_the_reasons(made, render):
    text = " ".join(render(made()).split())
    assert [reason for reason in REASONS[made] if reason not in text] == [] and "1,596" not in text


def test_the_terminal_has_them_in_place():
    rows = str(unstable_with_a_flip()).split("\n")
    at = next(number for number, line in enumerate(rows) if "0% of the error" in line)
    assert "fails all the same" in rows[at + 2]
    before, after = " ".join(str(without_a_runtime()).split()).split(" To check ONNX Runtime's kernels: ")
    assert before.endswith("were not checked: it has no adapter") and after.startswith(CURE) and after.count(CURE) == 1


@pytest.mark.parametrize(
    ("kind", "fields", "reason"),
    [
        ("fault", {"effect": 0.0}, "other inputs may carry that to the outputs"),
        ("fault", {"harmless": "discarded"}, "--fail-on"),
        ("precision", {"effect": 0.01}, "not shown to be harmless"),
        ("fault", {"effect": 0.02}, None),
        ("fault", {}, None),
        ("fault", {"effect": 0.0, "fails": False}, None),
    ],
)
def test_only_a_cause_that_fails_without_an_effect_needs_a_reason(kind, fields, reason):
    found = finding(kind, "n", **{"fails": True} | fields)
    why = reasons.why_it_fails(found, report([row("n")], [found]))
    assert reason in why if reason else why is None


def test_an_output_that_fails_is_not_said_to_pass():
    made = unstable()
    made.findings += unstable_with_a_flip().findings  # as on a second target
    assert "passes" not in str(made)


def test_the_terminal_labels_and_filters_the_nodes_of_the_budget():
    made = report(
        [row(name, verdict="inherited", atol=0.1) for name in "ab"], budget=[BudgetEntry(("b",), ("Add",), 1)]
    )
    rows = lines.unstyled(terminal.render(made, 100, terminal.View(filter=("costly",)))).split("\n")
    assert [(words[0], words[-1]) for text in rows if (words := text.split())[1:2] == ["Add"]] == [("b", "costly")]


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (390, 664)])
def test_the_first_screen_of_the_page_has_them(opened, width, height):
    def first_screen(made):
        page = opened(made(), width=width, height=height)
        texts = page.each("h1, p", f"e.getBoundingClientRect().bottom < {height} ? e.innerText : ''")
        assert "1,596" not in page.texts("main")[0]
        return " ".join(" ".join(texts).split())

    text = first_screen(unstable_with_a_flip)
    assert all(reason in text for reason in REASONS[unstable_with_a_flip][1:])
    assert all(reason in first_screen(unstable) for reason in REASONS[unstable])
    assert f"it has no adapter To check ONNX Runtime's kernels: {CURE}" in first_screen(without_a_runtime)


def test_the_page_has_an_output_s_parts_ties_and_own_measures(opened):
    page = opened(detector(), width=390)
    assert page.texts(".measure")[:3] == ["mask_iou, at worst 0.91 mean 0.97", "error 80%", "on any CPU 60%"]
    assert page.texts(".parts dd") == ["values: error 1%, cosine 0.9999", "scores: error 80%, cosine 0.5"]
    assert page.texts(".reason") == ["near-ties changed 2 decisions, which the figures follow"]


def test_the_page_of_a_hunt_says_what_was_tried_and_plots_no_graph(opened):
    page = opened(hunted())
    assert all(words in page.texts("main")[0] for words in REASONS[hunted]) and page.boxes(".depth") == []
    page.click(".finding .chip")
    assert page.texts("#selected h2") == ["Conv#a0"]


def test_junit_has_an_error_where_the_status_is_2():
    made = without_a_runtime()
    assert 'errors="0" skipped="1"' in junit.render(made)
    made.findings[0].fails = made.findings[0].incomplete = True
    assert 'failures="0" errors="1"' in junit.render(made)
