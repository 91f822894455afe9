"""The HTML report's table, plot and node panel, in both browsers."""

import json

import numpy as np
import pytest

from ortdiff.model.graph import Node
from ortdiff.observe.detail import describe
from ortdiff.results import BudgetEntry
from tests.reports import finding, report, row

NAMES, TITLE = ".nodes td.name", "#selected h2"


def chain(count):
    names = [f"/layer.{index}/node" for index in range(count)]
    return [row(name, atol=1e-7, parents=names[index - 1 : index]) for index, name in enumerate(names)]


def focused(page):
    return page.value("document.activeElement.querySelector(':scope > .name')?.textContent")


def test_sorting_puts_the_worst_first_and_cuts_no_figure(opened):
    values = [3.0, 41_867.0, 2.001e7, 999.0, 888_888.0, 2.002e7, None, 1_000.0, 1e-3]
    nodes = [row(f"n{number}", atol=0.5, rtol=value) for number, value in enumerate(values)]
    page = opened(report([*nodes, row("stray", nonfinite=1)]))
    page.click(".nodes th", 6)
    worst_first = ["n5", "n2", "n4", "n1", "n7", "n3", "n0", "n8", "stray", "n6"]
    assert page.texts(".nodes th[aria-sort=descending]") == ["rtol"] and page.texts(NAMES) == worst_first
    assert "888,888" in page.texts(".nodes td.number")
    assert not any(page.each(".nodes .number", "e.scrollWidth > e.clientWidth"))
    page.click(".nodes th", 6)
    assert page.texts(NAMES) == worst_first[::-1]
    page.click(".nodes th", 6)
    assert page.texts(NAMES) == [*(node.name for node in nodes), "stray"]
    page.click(".nodes th", 5)
    assert page.texts(NAMES)[0] == "stray"


def test_the_keyboard_walks_the_rows_and_keeps_its_place(opened):
    page = opened(report(chain(500)))
    page.each(".nodes th:last-child button", "e.focus()")
    for keys, index in [
        (["Tab"], 0),
        (["Tab"] * 35, 35),  # beyond the rows that existed at first
        (["ArrowDown", "ArrowDown", "ArrowUp", "Shift+Tab"], 35),
        (["PageDown"], 51),
        (["End", "ArrowDown"], 499),
        (["Home", "ArrowDown"], 1),
    ]:
        page.press(*keys)
        assert focused(page) == f"/layer.{index}/node"
        [titles], [view], [current] = page.boxes(".nodes thead"), page.boxes(".viewport"), page.boxes("tr:focus")
        assert titles["bottom"] - 1 <= current["top"] and current["bottom"] <= view["bottom"] + 1

    page.each(".viewport", "e.scrollTop = 5000")
    page.settle()
    page.press("Enter")
    assert page.texts(TITLE) == ["/layer.1/node"] and focused(page) == "/layer.1/node"
    page.press("ArrowRight", "Tab")
    assert page.texts("#selected :focus") == ["Copy name"]
    page.press("Escape")
    assert page.texts(TITLE) == [] and focused(page) == "/layer.1/node"


def test_a_node_has_an_address_that_survives_reload_and_back(opened):
    odd = "a&b=c #d+e%2F 宽"
    page = opened(report([*chain(300), row(odd, parents=["/layer.299/node"])]), "#node=/layer.299/node")
    assert page.texts(TITLE) == page.texts("[aria-selected=true] .name") == ["/layer.299/node"]
    page.click("#selected .chip", 1)
    assert page.texts(TITLE) == [odd]
    page.reload()
    assert page.texts(TITLE) == [odd]
    page.go_back()
    assert page.texts(TITLE) == ["/layer.299/node"] and page.value("location.hash") == "#node=/layer.299/node"
    page.click("#selected .close")
    assert page.texts(TITLE) == [] and page.value("location.hash") == ""
    page.go_back()
    assert page.texts(TITLE) == ["/layer.299/node"]


def test_an_address_of_no_node_says_so(opened):
    page = opened(report(chain(2)), "#node=<b>gone%")
    assert page.texts(TITLE) == ["<b>gone%"] and "no node of that name" in page.texts("#selected")[0]


def test_an_op_can_be_had_without_the_names_that_contain_it(opened):
    ops = {"/a/Conv": "Conv", "/up": "ConvTranspose", "/conv1/Add": "Add", "/b": "Conv", "/c": "Relu"}
    page = opened(report(row(name, op) for name, op in ops.items()))
    page.click(".search")
    page.press(*"conv")
    assert page.texts(".count") == ["4 of 5"] and page.texts(".exact") == ["Only the op Conv (2)"]
    page.click(".exact")
    assert page.texts(NAMES) == ["/a/Conv", "/b"] and page.each(".ops", "e.value") == ["Conv"]


def test_a_hazard_is_found_and_shown_although_the_verdict_is_another(opened):
    nodes = [row("a"), row("b", verdict="boundary"), row("c", verdict="inherited"), row("d")]
    findings = [finding("boundary", "b", message="flipped", fails=True)]
    findings += [finding("hazard", name, message=f"{name} may flip", fix="clip it") for name in "bc"]
    page = opened(report(nodes, findings))
    assert "hazard (2)" in page.each(".kinds", "[...e.options].map(option => option.text)")[0]
    page.click(".search")
    page.press(*"hazard")
    assert page.texts(NAMES) == ["b", "c"]
    page.hover(NAMES)
    before = page.boxes(NAMES)[0]["top"]
    page.click(NAMES)
    assert abs(page.boxes(NAMES)[0]["top"] - before) < 2  # though the panel has made the page narrower
    assert page.texts(".mention p + p") == ["flipped", "b may flip", "Fix: clip it"]
    page.click(".mention a", 1)
    assert page.texts(".finding:focus .said") == ["b may flip Fix: clip it"]


def test_each_marker_names_and_opens_its_own_node(opened):
    nodes = chain(3000)
    nodes[1503] = row("/worse", atol=0.9)  # it shares their column of pixels
    blamed = [nodes[index].name for index in (1500, 1501, 1502, 2999)]
    page = opened(report(nodes, [finding("amplifier", [name]) for name in blamed]))
    for number, name in enumerate(blamed):
        page.hover(".marker circle", number)
        assert page.texts(".hover b") == [name]
    page.click(".marker circle", 1)
    assert page.texts(TITLE) == [blamed[1]]
    assert "amplifier finding" in page.texts(".legend .key")


def test_and_53_more_opens_the_list(opened):
    readers = [row(f"reader{number}", parents=["source"]) for number in range(57)]
    names = [node.name for node in readers]
    page = opened(report([row("source"), *readers], [finding("precision", names)]), "#node=source")
    assert page.texts("#selected .rest") == ["and 53 more"]
    page.click("#selected .rest")
    assert page.each("#selected .chip", "e.firstChild.data") == names and page.texts("#selected .rest") == []
    page.click(".finding .rest")
    assert page.each(".finding .chip", "e.firstChild.data") == names
    page.click(".finding .copy")
    assert json.loads(page.pasted()) == names


def test_the_heat_map_has_ticks_where_its_cells_are(opened):
    reference = np.ones((240, 640), np.float32)
    actual = reference.copy()
    actual[120, 330] = 3
    node = row("n", verdict="fault", atol=2.0)
    node.detail = describe(Node(0, "", "Add", "", 17, (), ()), [], reference, reference, actual, "y")
    page = opened(report([node]), "#node=n")
    [cell] = page.boxes(".cells rect")
    for axis, label, edge in (("down", "120", "top"), ("across", "330", "left")):
        tick = page.boxes(f".{axis} span")[page.texts(f".{axis} span").index(label)]
        assert abs(tick[edge] - cell[edge]) < 1
    assert page.texts(".scale") == ["a difference of 2.0e-3 or less 2"]


def test_fifty_thousand_nodes_make_few_elements(opened):
    nodes = chain(50_000)
    nodes[37_000] = row("/bad", "Softmax", "fault", 0.25)
    page = opened(report(nodes, [finding("unchecked", [node.name for node in nodes])]))
    page.each(".viewport", "e.scrollTop = 1e9")
    page.settle()
    assert page.texts(NAMES)[-1] == "/layer.49999/node"
    page.click(".nodes th", 5)
    assert page.texts(NAMES)[0] == "/bad"
    page.click(".search")
    page.press(*"SOFT fa")
    assert page.texts(NAMES) == ["/bad"] and page.texts(".count") == ["1 of 50,000"]
    page.click(".search")
    page.press("Control+a", "/")
    assert page.texts(".count") == ["50,000 of 50,000"] and page.value("document.querySelectorAll('*').length") < 2000


def layers():
    """The short role is the end of the long one, which a pattern must not take in."""
    roles = ("output/dense/MatMul", "attention/output/dense/MatMul", "norm/Pow")
    names = {role: [f"/encoder/layer.{n}/{role}" for n in range(12)] for role in roles}
    nodes = [
        row(name, name.rpartition("/")[2], "inherited", 0.1)
        for group in zip(*names.values(), strict=True)
        for name in group
    ]
    costly, _, norms = names.values()
    for node in nodes[2::3]:
        node.verdict = "precision"
    budget = [BudgetEntry(tuple(costly), ("MatMul",), 0.45), BudgetEntry((*costly[:1], *norms[:1]), ("Pow",), 0.1)]
    return report(nodes, [finding("precision", norms, rule="precision/overflow")], budget=budget), costly, norms


def search(page, text):
    page.each(".search", f"(e.value = {json.dumps(text)}, e.dispatchEvent(new Event('input', {{bubbles: true}})))")
    return page.texts(NAMES)


def test_a_node_of_the_budget_has_a_label_that_agrees_with_it(opened):
    made, costly, _ = layers()
    page = opened(made)
    page.click(".entry summary")
    assert {text.split(" · ")[1] for text in page.texts(".entry .chip small")} == {"costly"}
    page.click(".entry .chip", 1)
    assert page.texts("#selected .badge") == page.texts("[aria-selected=true] .badge") == ["costly"]
    assert page.texts("#selected .share")[0].startswith("45% of the outputs' error goes when this node and the 11")
    assert "inherited" not in page.texts("#selected")[0] and search(page, "costly") == costly


def test_the_filter_and_the_order_hold_after_leaving_the_page_and_going_back(opened):
    made, _, norms = layers()
    page = opened(made)
    page.click(".search")
    page.press(*"layer.1")
    page.each(".ops", "(e.value = 'Pow', e.dispatchEvent(new Event('input', {bubbles: true})))")
    page.click(".nodes th.order")
    page.click(NAMES)  # another entry of the history
    for come_back in (page.leave_and_come_back, page.reload):
        come_back()
        assert page.each(".search, .ops", "e.value") == ["layer.1", "Pow"]
        assert page.texts(NAMES) == [norms[11], norms[10], norms[1]] and page.texts(".count") == ["3 of 36"]


def test_the_search_finds_what_the_page_prints_and_a_word_of_a_rule(opened):
    made, costly, norms = layers()
    page = opened(made)
    [subject], [first, second] = page.texts(".finding .subject"), page.texts(".entry .names")
    assert (subject, first) == (
        "/encoder/layer.*/norm/Pow (12 nodes)",
        "/encoder/layer.*/output/dense/MatMul (12 nodes)",
    )
    assert search(page, subject) == search(page, "overflow") == search(page, "precision/overflow") == norms
    assert search(page, first) == search(page, "/encoder/layer.*/output/dense/MatMul") == costly
    assert search(page, second) == [costly[0], norms[0]]
    assert search(page, "*.3/*pow") == [norms[3]] and search(page, "*/(+") == []


@pytest.mark.parametrize(("width", "has_panel"), [(390, False), (768, False), (1024, True), (1280, True), (1920, True)])
def test_the_table_shows_names_and_figures_together(opened, width, has_panel):
    made, costly, _ = layers()
    made.nodes[0].outputs[0].local_error = 3.1e-6
    page = opened(made, f"#node={costly[0]}" * has_panel, width=width)
    [view] = page.boxes(".viewport")
    cells = ".nodes tbody tr:first-child :is(.name, .labels, .number)"
    assert all(view["left"] <= box["left"] and box["right"] <= view["right"] for box in page.boxes(cells))
    assert not any(page.each(f"{cells}:not(.labels), .viewport", "e.scrollWidth > e.clientWidth"))
    assert {costly[0], "costly", "10%", "0.00031%"} <= set(page.texts(cells))
    page.each(".viewport", "e.scrollTop = 1e9")
    page.settle()
    [view], last = page.boxes(".viewport"), page.boxes(".nodes tbody tr")[-1]
    assert page.texts(NAMES)[-1] == made.nodes[-1].name and abs(last["bottom"] - view["bottom"]) < 2


def test_an_error_has_one_unit_in_chip_table_and_panel(opened):
    reference = np.full((4, 4), 200, np.float32)
    node = row("n", verdict="fault", atol=50.0, error=0.25, local_error=0.2)
    node.detail = describe(Node(0, "", "Add", "", 17, (), ()), [], reference, reference + 10, reference + 50, "n_out")
    page = opened(report([node, row("plain", atol=8.0, error=0.04)], [finding("fault", "n")]), "#node=n")
    assert page.texts(".finding .chip small") == ["Add · fault · error 25%"]
    assert page.texts(".nodes td.error") == ["25%", "4%"] and "1%" in page.texts(".depth text")
    assert "error 25% of its range; 20% made here, 5% inherited" in page.texts("#selected .facts")[0]
    page.click(NAMES, 1)
    assert "error 4%" in page.texts("#selected .facts")[0]
