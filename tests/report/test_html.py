import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from ortdiff.model.graph import Node
from ortdiff.observe.detail import describe
from ortdiff.report import html
from ortdiff.text import plain
from tests.models import normal
from tests.reports import HOSTILE_NAMES, finding, hostile_report, report, row


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def opened(browser, tmp_path):
    page = browser.new_page(offline=True)
    problems, requests = [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(made):
        (tmp_path / "report.html").write_text(html.render(made), encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert not problems and len(requests) == 1


def large_report():
    names = [f"/layer.{index}/node" for index in range(10_000)]
    nodes = [row(name, atol=1e-7, parents=names[index - 1 : index]) for index, name in enumerate(names)]
    nodes[7000] = row(names[7000], "Softmax", "fault", 0.25, parents=[names[6999]], local_error=0.25)
    reference = normal(8, 16)
    actual = reference.copy()
    actual[:, -1] += 1
    nodes[7000].detail = describe(Node(0, "", "Softmax", "", 17, (), ()), [], reference, reference, actual, "y")
    return report(nodes, [finding("boundary", names[5:7], fails=True), finding("reference", [names[7000]])])


def test_search_sort_and_scroll_ten_thousand_nodes(opened):
    page = opened(large_report())
    names = page.locator("#nodes td.name")
    expect(page.locator("#verdict")).to_have_text("FAIL")
    assert names.count() < 50

    page.fill("#search", "SOFTMAX fault")
    expect(names).to_have_text(["/layer.7000/node"])
    expect(page.locator("#count")).to_have_text("1 of 10,000")
    page.fill("#search", "")

    page.evaluate("document.getElementById('viewport').scrollTop = 1e9")
    expect(names.last).to_have_text("/layer.9999/node")
    expect(names.last).to_be_visible()

    page.get_by_role("button", name="atol").click()
    expect(names.first).to_have_text("/layer.7000/node")
    names.first.click()
    expect(page.locator("#selected")).to_contain_text("only the last column")
    page.get_by_role("button", name="atol").click()
    expect(names.first).to_have_text("/layer.0/node")


def test_a_marker_opens_its_finding_with_heat_map_and_neighbours(opened):
    page = opened(large_report())
    card = page.locator(".finding.reference")
    expect(card.locator("canvas")).to_have_count(0)
    page.locator("#plot .marker.reference circle").click()
    expect(card.locator(".neighbours .chip")).to_contain_text(["/layer.6999/", "/layer.7000/", "/layer.7001/"])
    opacities = "map => [...map.getContext('2d').getImageData(0, 0, 16, 1).data].filter((_, i) => i % 4 == 3)"
    assert card.locator("canvas").evaluate(opacities) == [0] * 15 + [255]
    card.locator(".neighbours .chip").first.click()
    expect(card.locator(".neighbours .chip.current")).to_contain_text("/layer.6999/")


def test_names_stay_text(opened):
    page = opened(hostile_report())
    expected = [plain(name) for name in HOSTILE_NAMES]
    assert page.locator("#nodes td.name").all_text_contents() == expected
    assert page.locator(".subject").all_text_contents() == expected
    page.locator("#nodes td.name").nth(4).click()
    expect(page.locator("#selected .chip")).to_contain_text(HOSTILE_NAMES[4])
    assert page.locator("img").count() == 0 and page.evaluate("window.hacked") is None
