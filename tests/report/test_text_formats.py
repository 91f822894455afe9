import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from ortdiff.findings import KINDS
from ortdiff.report import json_report, junit, markdown, terminal
from ortdiff.report.lines import unstyled
from ortdiff.report.names import short_names
from ortdiff.text import figure, plain
from tests.reports import HOSTILE_NAMES, finding, hostile_report, report, row


def screen(made, width=80, **view):
    return unstyled(terminal.render(made, width, terminal.View(**view))).split("\n")


@given(
    kinds=st.lists(st.sampled_from(KINDS), max_size=40),
    wordiness=st.integers(1, 150),
    notes=st.integers(0, 20),
    width=st.sampled_from([60, 80, 100, 140]),
)
@example(kinds=list(KINDS) * 30, wordiness=150, notes=20, width=60)
def test_one_screen_whatever_was_found(kinds, wordiness, notes, width):
    words = "some words\n" + "more words " * wordiness
    nodes = [row(f"/{'deep/' * wordiness}{index}/Add", verdict="inherited", atol=index / 9) for index in range(60)]
    nodes[3].healed = True
    names = [node.name for node in nodes]
    findings = [
        finding(kind, names[index % 50 :][:9], message=words, fix=words, remarks=[words] * 4, fails=index % 3 == 0)
        for index, kind in enumerate(kinds)
    ]
    outputs = [node.outputs[0] for node in nodes[:notes]]
    made = report(nodes, findings, notes=[words] * notes, outputs=outputs, simulation="low")
    lines = screen(made, width)
    assert len(lines) <= 50 and max(map(cell_len, lines)) <= width
    assert lines[0].startswith("FAIL" if kinds else "PASS")
    shown = sum(line.startswith(tuple(f"{kind} " for kind in KINDS)) for line in lines)
    hidden = re.search(r"--all shows (\d+) more finding", "\n".join(lines))
    assert shown + (int(hidden[1]) if hidden else 0) == len(kinds)


def test_the_screen_says_what_a_reader_must_know():
    nodes = [row("a", ran_on="cpu", verdict="unchecked"), row("b", verdict="fault", atol=0.5), row("c", atol=1e-6)]
    nodes[1].healed = True
    findings = [finding("unchecked", "a"), finding("hazard", "c"), finding("fault", "b", fails=True)]
    lines = screen(report(nodes, findings, simulation="low"), 140)
    assert lines[0] == "FAIL  1 fault"
    assert next(line for line in lines[1:] if line[:1].strip()).split() == ["fault", "b"]
    for words in (
        "Simulation",
        "After b, the target was given the CPU's values",
        "error along the graph",
        "checks ONNX Runtime",
    ):
        assert any(words in line for line in lines)
    assert "own kernels" not in str(report(nodes, target="web"))


def test_all_nodes_sorted_and_filtered():
    nodes = [row("a", "Conv", atol=0.1), row("b", "Relu", "fault", 0.3), row("c", "Conv", atol=0.2, nonfinite=1)]

    def names(**view):
        return "".join(line[0] for line in screen(report(nodes), **view) if re.match("[abc] ", line))

    assert names(all=True) == "abc"
    assert (names(sort="atol"), names(sort="op"), names(sort="verdict")) == ("cba", "acb", "bac")
    assert (names(filter=("Conv",)), names(filter=("fault", "a")), names(filter=("none",))) == ("ac", "ab", "")


def test_long_names_keep_what_tells_them_apart():
    pattern = "/model/{}/layers.{}/self_attention/output/projection/dense/MatMul"
    names = {(side, layer): pattern.format(side, layer) for side in ("encoder", "decoder") for layer in range(12)}
    labels = short_names(names.values(), 30)
    for (side, layer), name in names.items():
        assert side in labels[name] and f".{layer}…" in labels[name] and labels[name].endswith("MatMul")


@given(names=st.sets(st.text("ab/1宽\x1b", max_size=60), max_size=30), width=st.integers(12, 40))
def test_short_names_fit_and_differ(names, width):
    labels = short_names(sorted(names), width).values()
    assert len(set(labels)) == len(names)
    assert all(cell_len(label) <= width and label.isprintable() for label in labels)


@pytest.mark.parametrize(
    ("value", "text"), [(None, "-"), (0, "0"), (78.71, "78.7"), (0.0033, "3.3e-3"), (999.6, "1,000"), (2.5e6, "2.5e6")]
)
def test_figures(value, text):
    assert figure(value) == text


def test_names_stay_text_in_the_terminal():
    lines = screen(hostile_report(), 140, all=True, node=("*",))
    assert all(line.isprintable() and cell_len(line) <= 140 for line in lines)
    assert all(any(plain(name) in line for line in lines) for name in HOSTILE_NAMES[:-1])


def test_json_is_strict_and_keeps_names_exact():
    made = hostile_report()
    made.nodes[0].outputs[0].rtol, made.nodes[0].outputs[0].atol = float("inf"), np.float32(0.5)
    made.findings[0].elements = [np.int64(3)]
    text = json_report.render(made)
    document = json.loads(text, parse_constant=pytest.fail)
    assert text.isascii() and document == made.to_dict()
    assert (document["format"], document["passed"], document["findings"][0]["elements"]) == (1, False, [3])
    assert document["nodes"][0]["outputs"][0]["rtol"] is None
    assert [node["name"] for node in document["nodes"]] == HOSTILE_NAMES


def test_junit_counts_and_names():
    made = hostile_report()
    made.findings += [finding("hazard", "x"), finding("unchecked", "y"), finding("fault", "z", excused="waived")]
    root = ElementTree.fromstring(junit.render(made).encode())
    failed = [case.get("name") for case in root.iter("testcase") if case.find("failure") is not None]
    assert failed == [f"fault: {plain(name)}" for name in HOSTILE_NAMES]
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("12", "9", "2")
    clean = ElementTree.fromstring(junit.render(report([row("a")])).encode())
    assert (clean.get("tests"), clean.get("failures")) == ("1", "0")


def test_names_stay_text_in_markdown():
    text = markdown.render(hostile_report())
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [child for block in blocks for child in block.children or ()]
    assert text.startswith("## ortdiff: FAIL") and text.replace("\n", "").isprintable()
    assert not {token.type for token in (*blocks, *inline)} & {"html_block", "html_inline", "link_open", "image"}
    assert not any(re.search(r"[@<\[]", token.content) for token in inline if token.type == "text")
    assert {plain(name) for name in HOSTILE_NAMES} <= {token.content for token in inline if token.type == "code_inline"}
    assert sum(token.content == "fault" for token in inline) == len(HOSTILE_NAMES)  # each row keeps its last cell


def test_markdown_fits_a_pull_request_comment():
    long = "x" * 5000
    findings = [finding("fault", [long] * 9, message=f"{long}\n" * 30) for _ in range(500)]
    nodes = [row(f"{index}{long}", long, atol=1) for index in range(99)]
    made = report(nodes, findings, notes=[long] * 99, outputs=[node.outputs[0] for node in nodes])
    assert len(markdown.render(made)) < 65_536
