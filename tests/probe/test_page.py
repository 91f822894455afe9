"""The page in real browsers, and its results through the judge."""

import json

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import ortdiff
from ortdiff.devices import build, plan
from ortdiff.targets.web.hosts import SOFTWARE, installed
from tests.adapters import unavailable
from tests.models import model, node, normal
from tests.probe.visits import (
    OFFERED_FILE,
    THREE_CAUSES,
    causes,
    healthy,
    judged,
    saved,
    served,
    site_of,
    three_defects,
)
from tests.report.browsers import launched
from tests.runtimes import OLD_JSEP, RECENT_WEB, stale_shader

PATIENCE = 180_000  # milliseconds


@pytest.fixture(scope="module")
def chromium():
    executable = installed("Chromium") or unavailable("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=SOFTWARE[1:])


@pytest.fixture
def phone(chromium):
    with chromium.new_context(viewport={"width": 390, "height": 664}) as context:
        context.set_default_timeout(PATIENCE)
        yield context


def result_of(page, folder):
    page.wait_for_selector("a[download]")
    return saved(page.evaluate(OFFERED_FILE), folder / "device.ortdiff")


def visit(context, site):
    with served(site) as url:
        page = context.new_page()
        page.goto(url + "index.html?run")
        return page, result_of(page, site.parent)


def in_firefox(site):
    (profile := site.parent / "profile").mkdir()
    with launched("Firefox", profile) as firefox, served(site) as url:
        firefox.open(url + "?run", width=390)
        return saved(firefox.value(OFFERED_FILE), site.parent / "firefox.ortdiff")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= 390


def chain():
    feeds = {"x": normal(8)}
    nodes = [node("Neg", "x", "a"), node("Abs", "a", "b"), node("Sqrt", "b", "c", "<b>root</b>"), node("Neg", "c", "y")]
    return model(nodes, feeds), feeds


def sabotage(site, action):
    """Whenever WebGPU is to run the third node in a chunk."""
    with (site / "page/worker.js").open("a") as worker:
        worker.write(
            f"""const obey = onmessage;
            onmessage = (event) => {{
              if (event.data.backend !== "webgpu" || !event.data.wanted.includes("ortdiff2node0")) return obey(event);
              {action}
            }};"""
        )


def test_a_stranger_with_a_keyboard_sends_one_file_that_names_every_cause(phone, tmp_path):
    site, requests = site_of(tmp_path, *three_defects()), []
    phone.on("request", lambda request: requests.append(request))
    with served(site) as url:
        page = phone.new_page()
        page.goto(url)
        size = json.loads((site / "site.json").read_text())["bytes"]
        assert f"downloads {size / 1e6:.0f} MB" in page.wait_for_selector("#before").inner_text() and fits(page)
        assert not any(".wasm" in request.url for request in requests)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert "other results" in page.wait_for_selector("#answer").inner_text() and fits(page)
        page.keyboard.press("Tab")
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        download.value.save_as(result := tmp_path / download.value.suggested_filename)
        page.reload()
        assert result_of(page, tmp_path).read_bytes() == result.read_bytes()
    assert all(request.method == "GET" and url in request.url for request in requests)
    assert len([request for request in requests if "weights0.bin" in request.url]) == 1
    report = judged(site, result, repro=tmp_path / "bugs")
    assert causes(report) == THREE_CAUSES
    assert len(list(tmp_path.glob("bugs/*/index.html"))) == 3


def test_tensors_that_are_cut_down_name_the_same_causes(phone, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_OUTPUT_BYTES", 2000)
    monkeypatch.setattr(build, "_SLACK", 0.0006)
    site = site_of(tmp_path, *three_defects())
    report = judged(site, visit(phone, site)[1])
    assert causes(report) == THREE_CAUSES
    assert any("worst elements of shares, real" in note for note in report.notes)
    assert any("elements of a, real that differ most" in note for note in report.notes)


def test_a_healthy_model_passes_in_small_chunks_and_in_each_input_set(phone, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "CHUNK_NODES", 3)
    proto, feeds = healthy()
    site = site_of(tmp_path, proto, [feeds, {**feeds, "go": np.array(False)}], RECENT_WEB)
    page, result = visit(phone, site)
    report = judged(site, result)
    assert report.passed and "same results" in page.inner_text("#answer")
    assert {"t0", "t9", "other", "y"} <= {each.name for each in report.nodes if each.ran_on == "target"}


def test_ties_and_free_orders_pass_and_a_loss_on_both_backends_is_named(tmp_path):
    feeds = {"x": normal(1, 8, 32, 32), "z": normal(2, 40, seed=2), "positions": np.arange(5000, 5016)}
    nodes = [
        node("Conv", "x w", "scores"),
        node("ArgMax", "scores", "classes", axis=1),
        node("TopK", "z k", "top order", sorted=0),
        node("Cast", "positions", "rounded", to=10),
        node("Cos", "rounded", "turned"),
    ]
    alike = (
        normal(1, 8, 1, 1, seed=1) + normal(21, 8, 1, 1, seed=2) / 40
    )  # so that rounding decides some on any adapter
    feeds["x"], constants = feeds["x"].astype("f2"), {"w": alike.astype("f2"), "k": np.array([6])}
    site = site_of(tmp_path, model(nodes, feeds, "classes top order turned", constants), feeds, RECENT_WEB)
    report = judged(site, in_firefox(site))
    # WGSL bounds no cosine of so large an angle, and a GPU's is far off.
    assert causes(report) - {("precision/formula", "turned")} == {("precision/whole-numbers", "rounded")}
    assert [output.name for output in report.outputs if not output.within_tolerance] == ["turned"]
    assert report.outputs[0].ties


def test_a_shader_that_an_earlier_node_cached_is_blamed_on_the_later_one(phone, tmp_path):
    site = site_of(tmp_path, *stale_shader(), OLD_JSEP)
    assert causes(judged(site, visit(phone, site)[1])) == {("fault/wrong-values", "second")}


@pytest.mark.parametrize("action", ["watched.devices.forEach((device) => device.destroy()); obey(event);", "crash();"])
def test_a_lost_device_or_worker_is_blamed_on_its_node_and_the_rest_is_measured(phone, tmp_path, action):
    site = site_of(tmp_path, *chain())
    sabotage(site, action)
    report = judged(site, visit(phone, site)[1])
    assert causes(report) == {("fault/target-error", "<b>root</b>")}
    assert report.nodes[-1].outputs[0].atol == 0


def test_a_reload_after_a_killed_tab_names_the_node_and_goes_on(phone, tmp_path):
    site = site_of(tmp_path, *chain())
    sabotage(site, 'fetch("stuck");')
    with served(site) as url:
        notices = []
        for ending in ("reload", "kill", "kill"):
            page = phone.new_page()
            with phone.expect_event("request", lambda request: request.url.endswith("stuck")):
                page.goto(url + "?run" * (not notices))
            notices.append(page.text_content("#notices"))
            if ending == "reload":
                page.goto("about:blank")
                continue
            with page.expect_event("crash"), pytest.raises(Exception, match=r"ERR_ABORTED|crash"):
                page.goto("chrome://kill")
        page = phone.new_page()
        page.goto(url)
        result = result_of(page, tmp_path)
    assert notices[:2] == ["", ""] and "the steps from a to y" in notices[2]
    assert "during the step <b>root</b> (Sqrt)" in page.inner_text("#notices")
    assert causes(judged(site, result)) == {("fault/target-error", "<b>root</b>")}


def test_what_keeps_the_test_from_running_gets_a_sentence(phone, tmp_path):
    site, page = site_of(tmp_path, *chain()), phone.new_page()
    page.goto((site / "index.html").as_uri())
    assert "opened as a file" in page.wait_for_selector("#notices").inner_text()
    with served(site) as url:
        (graphs := site / "model/graphs.bin").rename(tmp_path / "away")
        page.goto(url + "?run")
        assert "model/graphs.bin, is missing or damaged" in page.wait_for_selector("#notices").inner_text()
        (tmp_path / "away").rename(graphs)
    with served(site) as url:
        page.add_init_script("delete Navigator.prototype.gpu")
        page.goto(url + "?run")
        result = result_of(page, tmp_path)
    assert "has no WebGPU" in page.inner_text("#notices")
    with pytest.raises(ortdiff.OrtdiffError, match="the device has no WebGPU"):
        judged(site, result)


def test_float16_is_judged_in_firefox_and_said_to_be_missing_on_swiftshader(phone, tmp_path):
    feeds = {"x": np.ones((8, 4096), np.float32)}
    nodes = [
        node("Neg", "x", "negated"),
        node("Cast", "negated", "half", to=10),
        node("MatMul", "half w", "sum"),
        node("Tanh", "sum", "squashed"),
        node("Cast", "sum", "y", to=1),
    ]
    constants = {"w": np.full((4096, 4), 0.05, np.float16)}
    site = site_of(tmp_path, model(nodes, feeds, "y squashed", constants), feeds)
    page, result = visit(phone, site)
    without = judged(site, result)
    assert "shader-f16" in page.inner_text("#notices") and not without.passed and not causes(without)
    assert "4 nodes could not be measured there, from half on: the device has no shader-f16." in without.notes
    assert {cause[1:] for cause in causes(judged(site, in_firefox(site)))} == {("sum",)}
