import http.client
import re
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest

import ortdiff
from ortdiff.errors import OrtdiffError
from ortdiff.targets.web import connection, hosts, weights
from ortdiff.targets.web import target as web_target
from ortdiff.targets.web.browser import Browser
from ortdiff.targets.web.release import find_release
from ortdiff.targets.web.server import PageServer
from tests.models import model, node, normal
from tests.runtimes import (
    FIXED_JSEP,
    OLD_JSEP,
    RECENT_WEB,
    assert_works,
    defects,
    descendants,
    endless_loop,
    fused_activation,
    piece_of,
    require,
    run,
    start,
)


def test_a_defect_of_fusion_is_found_on_the_release_that_has_it_and_not_on_the_next():
    broken, fixed = (
        ortdiff.compare(*fused_activation(), require(name), config=False) for name in (OLD_JSEP, FIXED_JSEP)
    )
    assert [finding.nodes for finding in defects(broken)] == [["conv", "leaky"]]
    assert fixed.passed


def test_an_invalid_shader_is_blamed_on_its_node_and_the_walk_goes_on():
    feeds = {"x": normal(1, 4, 6)}
    nodes = [node("Neg", "x", "a"), node("Resize", "a _ _ sizes", "resize", mode="linear"), node("Exp", "resize", "y")]
    proto = model(nodes, feeds, constants={"sizes": np.array([1, 4, 6])}, opset=13)
    report = ortdiff.compare(proto, feeds, require("web@1.16.3"), config=False)
    (finding,) = defects(report)
    assert finding.nodes == ["resize"]
    assert "WGSL" in finding.message
    assert [row.verdict for row in report.nodes] == ["ok", "fault", "ok"]
    # The runtime throws nothing, so an application gets wrong values.
    assert [finding.rule for finding in report.findings if finding.kind == "output"] == ["output/beyond-tolerance"]
    assert "stops" not in str(report)


@pytest.fixture(scope="module")
def old():
    with start(OLD_JSEP) as target:
        yield target


def test_shaders_outlive_pieces_until_a_reset(old):
    def splits_rightly(columns):
        x = normal(4, columns)
        outcome = run(old, [node("Split", "x halves", "a b")], {"x": x}, {"halves": np.array([2, 2])})
        return np.array_equal(outcome.tensors["b"], x[2:])

    old.reset()
    assert splits_rightly(6)
    assert not splits_rightly(10)  # this release reuses the shader
    old.reset()
    assert splits_rightly(10)


def test_an_opset_that_the_release_does_not_know_is_lowered(old):
    assert run(old, [node("Neg", "x", "y")], {"x": np.float32([2])}, opset=23).tensors["y"] == -2
    assert old.loadable(piece_of(model([node("Neg", "x", "y")], {"x": normal(1)}, opset=23))).opsets[""] == 20


def test_a_kept_session_takes_new_feeds(old):
    piece = piece_of(model([node("Neg", "x", "y")], {"x": normal(1)}))
    assert [old.run(piece, {"x": np.float32([step])}).tensors["y"][0] for step in range(4)] == [0, -1, -2, -3]


def test_exposing_tensors_does_not_provoke_a_defect_of_buffer_reuse():
    feeds = {"table": normal(8, 4), "first": np.array([1, 2]), "second": np.array([3, 4]), "third": np.array([5, 6])}
    nodes = [node("Abs", name, f"{name}.index") for name in list(feeds)[1:]]  # on the CPU, so uploaded in mid-run
    nodes += [node("Gather", f"table {name}.index", f"{name}.rows") for name in list(feeds)[1:]]
    with start(RECENT_WEB.replace("web", "web-jsep")) as target:
        outcome = run(target, nodes, feeds)
    for name in list(feeds)[1:]:
        np.testing.assert_array_equal(outcome.tensors[f"{name}.rows"], feeds["table"][feeds[name]])


@pytest.fixture(scope="module")
def local_build(tmp_path_factory):
    """A real release whose runs misbehave when an input has a telling name."""
    release, dist = find_release(require(RECENT_WEB)), tmp_path_factory.mktemp("build") / "dist"
    shutil.copytree(release.folder, dist, ignore=shutil.ignore_patterns("*jsep*", "*jspi*"))
    with (dist / release.bundle).open("a") as bundle:
        bundle.write(
            """
            { const { run } = ort.InferenceSession.prototype;
              ort.InferenceSession.prototype.run = async function (feeds, ...rest) {
                if (feeds.lose) { (await ort.env.webgpu.device).destroy(); await new Promise(() => {}); }
                if (feeds.number) throw 7;
                if (feeds.cache?.location === "gpu-buffer") throw "the cache is on the GPU";
                return run.call(this, feeds, ...rest);
              } }"""
        )
    with start(f"web@{dist.parent}") as target:
        yield target


def test_a_local_build_is_named_as_one(local_build):
    assert "1.31.1 (local build)" in local_build.description


@pytest.mark.parametrize(("name", "message"), [("lose", "device was lost"), ("number", "threw 7")])
def test_a_failure_without_words_is_an_error_and_the_target_goes_on(local_build, name, message):
    assert message in run(local_build, [node("Neg", name, "y")], {name: normal(2)}).error
    local_build.reset()
    assert_works(local_build)


def test_a_carried_output_stays_on_the_gpu_even_when_it_is_read(local_build):
    feeds = {"cache": np.float32([1, 2])}
    with local_build.open(piece_of(model([node("Neg", "cache", "y")], feeds), True), {"y": "cache"}) as session:
        assert session.run(feeds, ["y"]).tensors["y"].tolist() == [-1, -2]
        assert session.run({}).error == "the cache is on the GPU"


def test_large_weights_travel_as_files(local_build, monkeypatch):
    monkeypatch.setattr(weights, "EXTERNAL_FROM_BYTES", 0)
    feeds, constants = {"x": normal(2000)}, {"a": normal(2000, seed=1), "b": normal(2000, seed=2)}
    outcome = run(local_build, [node("Add", "x a", "sum"), node("Mul", "sum b", "y")], feeds, constants)
    np.testing.assert_allclose(outcome.tensors["y"], (feeds["x"] + constants["a"]) * constants["b"], rtol=1e-6)


def test_a_crashed_page_is_an_error_and_the_target_goes_on():
    require("web")
    others = set(descendants())
    with start(OLD_JSEP) as target:
        assert_works(target)
        for process in set(descendants()) - others:
            if "--type=renderer" in " ".join(process.cmdline()):
                process.kill()
        assert "crashed" in target.run(*endless_loop()).error
        target.reset()
        assert_works(target)


@pytest.mark.parametrize("when", ["as it starts", "between two runtimes"])
def test_a_browser_that_dies_once_is_started_again(when, monkeypatch):
    browsers = []

    def launch(host, url):
        browsers.append(Browser(hosts.Host("false") if when == "as it starts" and not browsers else host, url))
        return browsers[-1]

    monkeypatch.setattr(connection, "Browser", launch)
    with start(OLD_JSEP, adapter="swiftshader") as target:
        assert_works(target)
        if when == "between two runtimes":
            target.reset()
            browsers[0].keeper.terminate()
            browsers[0].keeper.wait()
            assert_works(target)
    assert len(browsers) == 2


def test_a_gpu_that_the_browser_cannot_use_gives_way_to_swiftshader_with_a_note(monkeypatch):
    monkeypatch.setattr(web_target, "may_have_gpu", lambda: True)
    monkeypatch.setattr(hosts, "HARDWARE", ("--disable-gpu",))
    with start(OLD_JSEP) as target:
        assert_works(target)
        assert "SwiftShader" in target.description
        assert "could not use" in target.notes()[0]


def test_a_browser_that_ends_at_once_is_reported():
    with start(OLD_JSEP, browser="false") as target, pytest.raises(OrtdiffError, match="the browser ended"):
        assert_works(target)


def test_an_unknown_adapter_is_refused():
    with start(OLD_JSEP, adapter="Voodoo") as target, pytest.raises(OrtdiffError, match="no adapter matches 'Voodoo'"):
        assert_works(target)


def test_a_served_page_is_behind_its_token_and_works_in_a_browser_of_the_users(capsys, monkeypatch):
    # A user is awaited for ever, so a browser that cannot start would hang the test.
    wait = PageServer.wait_for_page
    monkeypatch.setattr(PageServer, "wait_for_page", lambda self, seconds, why: wait(self, min(seconds, 60), why))

    def status(path, method="GET"):
        client = http.client.HTTPConnection(url.netloc, timeout=10)
        client.request(method, path)
        return client.getresponse().status

    with start(OLD_JSEP, serve=0, timeout=30) as target:
        url = urlsplit(re.search(r"http://\S+", capsys.readouterr().err)[0])
        assert url.hostname == "127.0.0.1"
        assert status(url.path) == 200
        refused = ["/", "/commands", "/wrong/worker.js", f"{url.path}../x", f"{url.path}runtime/../../pyproject.toml"]
        assert {status(path) for path in refused} == {status("/0/result", "POST")} == {404}
        browser = Browser(hosts.Host(hosts.find_browser(), on_swiftshader=True), url.geturl())
        try:
            assert_works(target)
            assert status(f"{url.path}commands") == 409
            target.settings = type(target.settings)(timeout=1)
            assert "hung" in target.run(*endless_loop()).error
            target.settings = type(target.settings)(timeout=30)
            assert_works(target)
        finally:
            browser.close()
    with pytest.raises(ConnectionRefusedError):
        status(url.path)
