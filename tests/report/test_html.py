"""What the HTML report leads with, in both browsers. test_html_nodes.py has its table, plot and node panel."""

import ast
import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest

import ortdiff
from ortdiff.evidence import Rounding
from ortdiff.findings import VERDICTS, Finding, Setting, Workaround
from ortdiff.gate.decision import Decision
from ortdiff.report import glossary, snippets
from ortdiff.report.bisection import Bisection, Step
from ortdiff.report.data import FindingReport
from ortdiff.report.fix import ChangeReport, FixReport, Repair, Side
from ortdiff.report.matrix import Matrix, NotCompared
from ortdiff.results import BudgetEntry, Generation, Measures, NearTie, OutputReport, TargetReport
from ortdiff.text import plain
from tests.models import model, node, normal
from tests.reports import HOSTILE_NAMES, finding, hostile_report, report, row

COMMAND = "ortdiff fix model_q4f16.onnx --text 'The capital of <France> is' --output model_q4f16.fixed.onnx"
NORMS = [f"/model/decoder/layers.{layer}/post_attention_layernorm/Pow" for layer in range(54)]


def broken_llm(**fields):
    nodes = [*(row(name, "Pow", "precision", 0.5) for name in NORMS), row("/lm_head", "MatMul"), row("/mask")]
    findings = [
        finding("fault", "/mask", harmless="discarded", effect=0.0),
        finding("precision", "/lm_head", fails=True, effect=0.02, target="wgpu", input_set=0),
        finding("precision", NORMS, fails=True, effect=0.97, target="ort-webgpu", input_set=1, fix="use float32"),
    ]
    measures = Measures(0.25, top1=0.5, kl=3.5)
    outputs = [OutputReport(f"present.{n}.key", [1], "float16", 0.0, distance=0.0, is_cache=True) for n in range(60)]
    outputs.append(OutputReport("logits", [9], "float32", 9.0, measures=measures, distance=0.8, floor=0.2))
    outputs[-1].within_tolerance = False
    tie = NearTie(1, 0.01)
    defaults = {
        "outputs": outputs,
        "targets": [TargetReport(name, "an adapter", "nodes") for name in ("wgpu", "ort-webgpu")],
        "input_sets": ["short.npz", "long.npz"],
        "budget": [BudgetEntry(tuple(NORMS), ("Pow",), 0.75), BudgetEntry(("/lm_head",), ("MatMul",), 0.25)],
        "generation": Generation([5, 6, 7, 8], [5, 9, 3, 3], 1, [1e-6, 1e-4, 1e-2, None], 2, [tie], "Paris", "the the"),
        "command": COMMAND,
    }
    return report(nodes, findings, **defaults | fields)


def several_runs():
    healthy = report([row("/lm_head", "Gemm")], against="q8.onnx", outputs=[OutputReport("y", [1], "", distance=0.1)])
    missing = NotCompared("model.onnx", "q8.onnx", "web", "no browser was found")
    return Matrix([broken_llm(against="q4f16.onnx"), healthy, missing], [30_000_000, 40_000_000, 40_000_000])


def test_the_verdict_and_the_fix_come_first_and_then_the_measures(opened):
    page = opened(broken_llm())
    order = ["h1", ".lead", ".outputs", ".budget", ".generation", ".depth", ".finding", ".nodes"]
    tops = [page.boxes(selector)[0]["top"] for selector in order]
    assert tops == sorted(tops) and page.texts("h1 .verdict") == ["FAIL"]
    assert page.texts(".measure") == ["error 80%", "floor 20%", "cosine 0.25", "top-1 50%", "KL 3.5"]
    assert set(page.texts(".outputs .terms dt")) == set(page.texts(".measure dt"))
    assert page.texts(".outputs summary") == ["and 60 cache tensors, none beyond tolerance"]


def test_findings_show_their_effect_target_and_input_set_and_why_they_pass(opened):
    page = opened(broken_llm())
    assert page.texts(".finding .status") == [
        "97% of the error, on ort-webgpu, with long.npz fails",
        "2% of the error, on wgpu, with short.npz fails",
        "0% of the error does not fail",
    ]
    assert page.texts(".finding .why")[0].startswith("harmless: the model discards")
    assert glossary.VERDICTS["precision"] in page.texts(".finding")[0]
    colours = page.each(".finding .badge", "getComputedStyle(e).color")
    assert page.value("getComputedStyle(document.body).color") != colours[0] != colours[2]


def test_the_budget_is_drawn_to_scale_and_lists_its_nodes(opened):
    page = opened(broken_llm())
    widths = [box["width"] / page.boxes(".entry .bar")[0]["width"] for box in page.boxes(".entry i")]
    assert widths == pytest.approx([0.75, 0.25], abs=0.01)
    page.click(".entry summary", 1)
    page.click(".entry .chip")
    assert page.texts("#selected h2") == ["/lm_head"]


def test_the_error_is_drawn_for_each_generated_token(opened):
    page = opened(broken_llm())
    assert page.each(".step", "e.classList[1]") == ["right", "tie", "wrong", "later"]
    first, second, third, missing = (box["height"] for box in page.boxes(".step"))
    assert 0 < second - first == pytest.approx(third - second, abs=0.1) and missing > third
    page.hover(".step", 1)
    assert page.texts(".generation .hover") == ["token 2 · error 0.01% · the CPU chose id 6, and the target 9"]
    assert page.texts(".generation .text") == ['"Paris"', '"the the"']


def test_the_command_a_workaround_and_a_name_can_be_copied(opened):
    names = ('/a "quoted"', "/b\\n")
    setting = Setting(names, "basic", {"enableMatmulFp32Accumulation": "1"})
    remarks = (Workaround("repairs", (setting,), 1.0, 0.0),)
    found = Finding("precision/rounding", names, Rounding(("MatMul",), 0.1), remarks=remarks, target="ort-webgpu")
    page = opened(report(map(row, names), [FindingReport.of(found, Decision(fails=True))], command=COMMAND))
    page.click(".lead .copy")
    assert page.pasted() == COMMAND

    page.click(".finding .code .copy")
    run = f"async (ort, model) => {page.pasted().rstrip(';')}"
    assert page.value(f"({run})({{InferenceSession: {{create: (_, options) => options}}}})") == {
        "executionProviders": [{"name": "webgpu", "enableMatmulFp32Accumulation": True, "forceCpuNodeNames": [*names]}],
        "graphOptimizationLevel": "basic",
    }
    page.click(".finding .code .copy", 1)
    options = ast.literal_eval(ast.parse(page.pasted()).body[0].value.args[1])
    assert options == {"enableMatmulFp32Accumulation": "1", "forceCpuNodeNames": "\n".join(names)}

    before = page.texts(".finding")
    page.hover(".finding .subject", clicks=2)
    assert page.value("getSelection().toString()") and page.texts(".finding") == before
    page.click(".finding .chip")
    page.click("#selected .copy")
    assert page.pasted() == names[0]


@pytest.mark.parametrize("level", ["disabled", "basic", "extended", "layout"])
def test_the_python_of_a_workaround_sets_the_level(level):
    import onnxruntime as ort

    from ortdiff.targets.sessions import LEVELS

    options = ort.SessionOptions()
    [(language, code)] = snippets.of_workaround(Setting(optimization=level), "ort:cpu").items()
    exec(code, {"ort": ort, "options": options})
    assert language == "Python" and options.graph_optimization_level == LEVELS[level]


def test_every_verdict_is_explained():
    assert tuple(label for label in glossary.VERDICTS if label != "costly") == VERDICTS


def overprinted(boxes):
    def overlap(a, b, start, end):
        return min(a[end], b[end]) - max(a[start], b[start]) > 1

    pairs = itertools.combinations(boxes, 2)
    return [(a, b) for a, b in pairs if overlap(a, b, "left", "right") and overlap(a, b, "top", "bottom")]


@pytest.mark.parametrize("made", [broken_llm, several_runs, hostile_report])
def test_a_phone_needs_no_sideways_scrolling_and_shows_no_label_over_another(opened, made):
    page = opened(made(), width=390, height=664)
    assert page.value("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
    assert not overprinted(page.boxes(".plot text, .key, .hover, .cause > *, .measure, .marker circle, #matrix td"))
    if made is broken_llm:
        assert all(box["bottom"] < 664 for box in page.boxes("h1, .lead .fix, .lead .copy"))
        page.click(".finding .chip")
        assert page.each("#selected", "[e.getBoundingClientRect().left, e.scrollWidth - e.clientWidth]") == [[0, 0]]


def test_each_run_of_a_matrix_is_reached_from_its_table_and_has_addresses(opened):
    page = opened(several_runs())
    assert page.texts("#matrix .verdict") == ["PASS", "ERROR", "FAIL"] and page.texts(".run .verdict") == ["PASS"]
    page.click("#matrix a", 1)
    assert page.value("location.hash") == "#run=3" and "no browser was found" in page.texts(".run")[0]
    page.click("#matrix .verdict", 2)
    assert page.texts(".run .verdict") == page.texts("[aria-current=true] .verdict") == ["FAIL"]
    assert len(page.boxes(".marker")) == 3 and len(page.boxes(".step")) == 4
    page.click(".finding .chip", 3)
    assert page.value("location.hash") == "#run=1&node=/lm_head"
    page.reload()
    assert page.texts(".run .verdict") == ["FAIL"] and page.texts("#selected dd")[0].startswith("MatMul")
    page.value("location.hash = '#run=2&node=/lm_head'")
    page.settle()
    assert page.texts(".run .verdict") == ["PASS"] and page.texts("#selected dd")[0].startswith("Gemm")
    page.go_back()
    page.press("Escape")
    assert page.value("location.hash") == "#run=1" and page.texts(".run .verdict") == ["FAIL"]


def test_the_option_writes_the_page_of_a_real_matrix(browser, tmp_path):
    feeds, path = {"x": normal(2, 3)}, tmp_path / "matrix.html"
    made = model([node("Neg", "x", "y", "flip")], feeds)
    ortdiff.compare(made, feeds, ["ort:cpu", "ort:none"], html=path, config=False)
    browser.open(f"{path.as_uri()}#run=1&node=flip")
    assert browser.texts("#matrix .verdict") == ["PASS", "ERROR"] and browser.texts("#selected h2") == ["flip"]


def test_a_bisection_leads_with_what_appears_and_opens_the_side_that_fails(opened):
    runs = [report([row("n")]), report([row("n")], [finding("fault", "n", fails=True)])]
    steps = [Step(size, "outputs", size < 344) for size in (8, 343, 344)]
    page = opened(Bisection(runs, dimension="frames", ends=(343, 344), passes=(True, False), steps=steps))
    assert page.texts("h1") == ["FOUND frames=343 passes, and frames=344 fails"]
    assert page.texts(".bisection") == ["fault n appears why passes 8, 343 fails 344"]
    assert page.texts(".run .verdict") == ["FAIL"]


def repaired(made, name):
    change = ChangeReport("float32", [name], "computes in float32", "precision/overflow", f"{name} overflows")
    before, after = (Side(1000, None, [OutputReport(name, [1], "", atol, error=atol)]) for atol in (9.0, 0.0))
    return FixReport.of(made, Repair(name, "fixed.onnx", [change], before, after))


def test_a_repair_leads_with_its_changes(opened):
    page = opened(repaired(report([row("n")]), "n"))
    assert page.texts("h1")[0].startswith("FIXED fixed.onnx passes after 1 change")
    assert page.texts(".repair p") == ["n computes in float32", "why: n overflows"]


def test_the_page_of_a_real_repair_has_one_result_for_each_output(opened, tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    made = ortdiff.fix(
        examples / "hop.onnx", tmp_path / "fixed.onnx", examples / "hop.npy", arithmetic="low", config=False
    )
    page = opened(made)
    assert page.texts(".outputs h2") == ["Outputs fixed.onnx on the target, against hop.onnx on the CPU"]
    assert page.texts(".measure") == ["error 0%"] and "off by" not in page.texts(".repair")[0]
    assert page.texts(".before")[0].startswith("Before the changes, samples_per_frame: off by up to 1")
    assert not any("Changed from" in note for note in page.texts(".notes li"))
    page.click(".change .copy")
    assert page.pasted() == "/hop/Div"
    page.click(".change .chip")
    assert page.texts("#selected h2")[0].startswith("/hop/Div/") and "/hop/Floor" in page.texts("#selected .chip")[-1]


def test_the_changed_nodes_can_be_opened_and_copied(opened):
    made = repaired(broken_llm(), "logits")
    made.repair.changes[0].nodes = [*NORMS, "/in/a/branch/that/did/not/run"]
    page = opened(made)
    page.click(".change .rest")
    page.click(".change .chip", 53)
    assert page.texts("#selected h2") == NORMS[-1:]
    page.click(".change .copy")
    assert json.loads(page.pasted()) == made.repair.changes[0].nodes


@pytest.mark.parametrize("wrap", ["alone", "matrix", "repair"])
def test_names_stay_text(opened, wrap):
    text = "".join(HOSTILE_NAMES)
    made = replace(
        hostile_report(),
        command=text,
        target=text,
        budget=[BudgetEntry((name,), (name,), 0.1) for name in HOSTILE_NAMES],
        generation=Generation([1], [2], 0, [0.5], 0, [], text, text, on=text),
    )
    made.findings[0].workaround, made.findings[0].excused = Setting(tuple(HOSTILE_NAMES)), text
    several = Matrix([made, NotCompared(text, text, text, text)], notes=[text])
    page = opened({"alone": made, "matrix": several, "repair": repaired(made, text)}[wrap])
    expected = [plain(name) for name in HOSTILE_NAMES]
    assert page.each(".nodes td.name", "e.textContent") == page.each(".finding .subject", "e.textContent") == expected
    assert json.dumps(HOSTILE_NAMES) in page.each(".finding pre", "e.textContent")[0]
    for number in (1, 4):
        page.click(".nodes td.name", number)
        assert page.texts("#selected h2") == [expected[number]]
    assert page.value("[document.images.length, 'hacked' in window]") == [0, False]
    assert not set(page.value("document.documentElement.textContent")) & set("\x1b\x07\u202e\u2066")
