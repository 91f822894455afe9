"""Which browser runs the page, and float16 on a machine without a GPU."""

import sys

import numpy as np
import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.model.load import load_model
from ortdiff.targets.web import hosts
from ortdiff.targets.web import target as web_target
from ortdiff.targets.web.release import find_release
from tests.adapters import unavailable
from tests.models import model, node, normal
from tests.runtimes import RECENT_WEB, assert_works, descendants, require, run, start, survivors

# ONNX Runtime sums these 4,096 products in float16, where the sum stops growing at 128; the exact one is 204.75.
SUM = [node("MatMul", "x w", "y")]
HALVES, WEIGHTS = {"x": np.ones((1, 4096), np.float16)}, {"w": np.full((4096, 1), 0.05, np.float16)}


@pytest.fixture
def firefox(monkeypatch):
    monkeypatch.setattr(web_target, "may_have_gpu", lambda: False)
    return hosts.installed("Firefox") or unavailable("Firefox is not installed")


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\n")
    path.chmod(0o755)
    return str(path)


def test_a_float16_model_moves_to_firefox_which_leaves_nothing_behind(firefox, tmp_path, monkeypatch):
    monkeypatch.setenv("ORTDIFF_CACHE", str(find_release(require(RECENT_WEB)).folder.parent.parent))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    others = set(descendants())
    with start(RECENT_WEB) as target:
        target.admit(load_model(model(SUM, HALVES, constants=WEIGHTS)))
        assert "Firefox" in target.description
        assert "no f16" not in target.description
        assert "computed in Firefox" in target.notes()[0]
        outcome = run(target, SUM, HALVES, WEIGHTS)
        assert (outcome.tensors["y"].item(), outcome.placement) == (128, {0: "target"})
        started = set(descendants()) - others
    assert not survivors(started)
    assert list(tmp_path.iterdir()) == []


def test_a_float32_model_stays_in_chromium_until_a_piece_needs_float16(firefox):
    with start("web-jsep@1.31.1") as target:
        target.admit(load_model(model([node("Neg", "x", "y")], {"x": normal(2)})))
        assert_works(target)
        assert "SwiftShader" in target.description
        assert run(target, SUM, HALVES, WEIGHTS).tensors["y"].item() == 128
        assert "Firefox" in target.description


def test_in_firefox_too_an_invalid_shader_is_an_error_and_the_target_goes_on(firefox):
    with start("web@1.16.3", browser="firefox") as target:
        nodes = [node("Resize", "x _ _ sizes", "y", mode="linear")]
        assert run(target, nodes, {"x": normal(1, 4, 6)}, {"sizes": np.array([1, 4, 6])}, opset=13).error
        assert_works(target)


def test_a_browser_that_the_user_named_is_not_exchanged(firefox):
    with start(RECENT_WEB, browser="chromium") as target, pytest.raises(OrtdiffError, match="Without --browser"):
        run(target, SUM, HALVES, WEIGHTS)


@pytest.mark.parametrize(("is_broken", "advice"), [(False, "install Firefox"), (True, "Firefox was tried.*ended")])
def test_without_a_working_firefox_float16_is_refused_with_the_reason(is_broken, advice, tmp_path, monkeypatch):
    monkeypatch.setattr(web_target, "may_have_gpu", lambda: False)
    monkeypatch.setattr(web_target, "installed", lambda _: program(tmp_path / "firefox") if is_broken else None)
    with start(RECENT_WEB) as target, pytest.raises(OrtdiffError, match=advice):
        run(target, SUM, HALVES, WEIGHTS)


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("place", "choice"),
    [
        ("Applications/Google Chrome.app/Contents/MacOS/Google Chrome", None),
        ("Applications/Firefox.app/Contents/MacOS/firefox", "firefox"),
        ("firefox-esr", None),
        ("firefox-esr", "Firefox"),
    ],
)
def test_a_browser_is_found_where_it_is_usually_installed(place, choice, bare_machine, tmp_path):
    executable = program(tmp_path / place)
    assert hosts.find_browser(choice) == executable


@pytest.mark.parametrize(("system", "advises_apt"), [("linux", True), ("win32", False), ("darwin", False)])
def test_only_linux_is_advised_to_use_apt(system, advises_apt, bare_machine, monkeypatch):
    monkeypatch.setattr(hosts.shutil, "which", lambda _: None)
    monkeypatch.setattr(sys, "platform", system)
    with pytest.raises(OrtdiffError, match="no Chromium, Chrome, Edge or Firefox") as refusal:
        hosts.find_browser()
    assert ("apt" in str(refusal.value)) == advises_apt
