"""What a report says first, what it leaves out, and how it words its figures."""

import numpy as np
import pytest

from ortdiff.evidence import Flip, Gain, Miss, Spoiled, Where
from ortdiff.findings import Finding
from ortdiff.report import sentences, summary
from ortdiff.results import TargetReport
from ortdiff.text import percent
from tests.reports import finding, report, row


def wrong(*outputs, **facts):
    return finding("output", "a", fails=True, tensor=outputs[0], evidence=Spoiled(outputs, atol=0.5, **facts))


FAULT, LOSS = finding("fault", "a", fails=True), finding("precision", "a", fails=True)
UNSTABLE = finding("amplifier", "a", rule="amplifier/unstable-model")
NOISE = [finding("amplifier", "b"), finding("reference", "b"), finding("precision", "b", harmless="tolerated")]


@pytest.mark.parametrize(
    ("findings", "text"),
    [
        (NOISE, "no fault, outputs within tolerance"),
        ([finding("hazard", "a")], "no fault, outputs within tolerance; 1 hazard"),
        ([UNSTABLE, *NOISE], "no fault, but the model is unstable: its outputs move as far on another CPU"),
        ([finding("fault", "a", harmless="discarded")], "1 fault with no effect, outputs within tolerance"),
        ([finding("fault", "a", excused="allowed")], "excused: 1 fault"),
        ([finding("output", "a", excused="allowed")], "no fault; excused: 1 wrong output"),
        ([FAULT, *NOISE], "1 fault, though the outputs are within tolerance on these inputs"),
        ([FAULT, wrong("y", follows_from=("fault",))], "1 fault makes the output y wrong: off by up to 0.5"),
        ([FAULT, wrong("y", "z", nonfinite=1)], "2 outputs are wrong: NaN or infinite values; also 1 fault"),
        ([wrong("y", miss=Miss("kl", 1.0, False, 0.1))], "the output y is wrong: it misses the required kl"),
        (
            [LOSS, *NOISE, wrong("logits", "key", caches=1, top_matches=(0, 12), follows_from=("precision",))],
            "float16 makes the output logits wrong: 0 of 12 top predictions match",
        ),
        (
            [FAULT, finding("output", "a", fails=True, rule="output/no-outputs")],
            "1 fault; the model stops with an error",
        ),
    ],
)
def test_the_verdict_gives_the_answer(findings, text):
    nodes = [row("a"), row("b", verdict="inherited")]
    assert summary.verdict_text(report(nodes, findings, outputs=nodes[0].outputs)) == text


def test_a_pass_says_what_was_not_checked():
    assert summary.verdict_text(report([row("a", ran_on="cpu")])).endswith("; 1 node ran on the CPU, unchecked")


@pytest.mark.parametrize(("first", "is_shown"), [(LOSS, False), (UNSTABLE, False), (wrong("y"), True)])
def test_an_amplifier_is_shown_only_where_nothing_else_explains_the_error(first, is_shown):
    text = str(report([row("a"), row("b")], [first, finding("amplifier", "b", message="it magnifies b")]))
    assert ("it magnifies b" in text, "--all shows 1 more finding" in text) == (is_shown, not is_shown)


def test_a_large_graph_has_rows_only_for_its_causes():
    nodes = [row(name, atol=1e-4) for name in "abcdefghijkl"]

    def rows(*findings):
        return [line[0] for line in str(report(nodes, findings)).splitlines() if line[1:2] == " " and "Add" in line]

    assert (rows(), rows(FAULT)) == ([], ["a"])


@pytest.mark.parametrize("theirs", ["an adapter", "another one"])
def test_each_adapter_is_named_once(theirs):
    targets = [
        TargetReport("wgpu", "an adapter", "nodes"),
        TargetReport("ort-webgpu", f"onnxruntime 1.32.0, WebGPU plugin 0.5.0, {theirs}", "nodes"),
    ]
    text = summary.setup_parts(report([row("a")], targets=targets))[1]
    assert [text.count(name) for name in ("an adapter", theirs, "1.32.0", "ort-webgpu")] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0%"), (0.97, "97%"), (0.0024, "0.24%"), (2.8e-6, "0.00028%"), (3e-7, "<0.0001%")]
)
def test_a_percentage_has_no_exponent(share, text):
    assert percent(share) == text


def test_a_flip_without_a_known_source_names_the_step():
    flip = Flip(Where(1, 4, (0,)), "Floor", "", (), np.float16(0.99), np.float16(1.013), 1.0, 0.0)
    text = sentences.message(Finding("boundary/floor", ("a",), flip))
    assert text.endswith("the input of Floor is 1.013 here, and 0.99 on the CPU; Floor gave 1, expected 0")


@pytest.mark.parametrize(
    ("error_in", "cause"),
    [
        (0.0, "its own rounding"),
        (2e-7, "an error in the last bits of its inputs"),
        (0.002, "an error of 0.2% in its inputs"),
    ],
)
def test_an_amplifier_says_what_it_magnified(error_in, cause):
    text = sentences.message(Finding("amplifier/gain", ("a",), Gain(error_in, 0.3)))
    assert text == f"{cause} puts its result off by 30% of its range"
