"""Which settings are tried, and which is offered. The lab is scripted."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ortdiff.findings import Setting
from ortdiff.search.workaround import find_workaround
from ortdiff.targets.base import TargetSettings
from tests.verdict.test_weigh import NAN, NODES, RIGHT, STOPPED, WRONG, charge, shipped

FORCE, WIDE, LAYOUT = "forceCpuNodeNames", "enableMatmulFp32Accumulation", "preferredLayout"
FORCED = Setting(("a",))
LEVELS = [Setting(optimization=level) for level in ("extended", "basic", "disabled")]


def cause(kind="fault", op="Exp", name="a", index=0, **finding):
    return replace(charge(kind), nodes=(replace(NODES["a"], op=op, name=name, index=index),)).changed(**finding)


def found(case, results=(), options=(FORCE, WIDE, LAYOUT), left=0.0, before=WRONG, **settings):
    results, applied = iter(results), []
    lab = SimpleNamespace(
        target=SimpleNamespace(settings=TargetSettings(**settings), has_option=options.__contains__),
        runs=[SimpleNamespace(ledger=SimpleNamespace(requests=SimpleNamespace(progress=lambda *_: None)))],
        shipped=[before],
        in_order=lambda settings: applied.append(settings) or [next(results, before)],
    )
    return find_workaround([case], lab, left), applied


@pytest.mark.parametrize(
    ("case", "more", "tried"),
    [
        (cause(), {}, [FORCED, *(replace(FORCED, optimization=level) for level in ("basic", "disabled"))]),
        (cause("precision"), {}, [FORCED]),
        (cause("precision", "MatMulNBits"), {}, [Setting(provider_options={WIDE: "1"}), FORCED]),
        (cause("precision", "MatMulNBits"), {"provider_options": {WIDE: "0"}}, [FORCED]),
        (cause("precision", "MatMulNBits"), {"options": [FORCE]}, [FORCED]),
        (cause("precision", "MatMul"), {}, [FORCED]),
        (cause("fault", "MatMulNBits"), {"optimization": "disabled"}, [FORCED]),
        (cause("precision", "Conv"), {}, [FORCED, Setting(provider_options={LAYOUT: "NCHW"})]),
        (cause("precision", "Conv"), {"provider_options": {LAYOUT: "NHWC"}}, [FORCED]),
        (cause(only_as_shipped=True), {"options": []}, LEVELS),
        (cause(rule="precision/rounding"), {}, [FORCED, *LEVELS]),
        (cause("precision", name="Exp:y"), {}, [Setting(("Exp:y",), needs_names=True)]),
        (cause("precision", index=-1), {}, [Setting()]),
    ],
)
def test_the_settings_that_are_tried(case, more, tried):
    workaround, _ = found(case, **more)
    assert (workaround.result, list(workaround.tried)) == ("none", tried)


def test_with_nothing_to_try_nothing_is_said():
    assert found(cause(), options=[]) == (None, [])


def test_the_runs_own_settings_are_kept():
    _, (first, second, *_) = found(cause(), provider_options={FORCE: "z"}, optimization="extended")
    assert (first.provider_options, first.optimization, second.optimization) == ({FORCE: "z\na"}, "extended", "basic")
    assert found(cause())[1][0].provider_options == {FORCE: "a"}
    assert found(cause(only_as_shipped=True), options=[])[1][0].provider_options == {}


@pytest.mark.parametrize(
    ("results", "more", "result", "runs", "best"),
    [
        ([WRONG, RIGHT], {}, "repairs", 2, 1),
        ([STOPPED, shipped(0.009), shipped(0.0095)], {}, "helps", 3, 1),
        ([shipped(0.011)], {"left": 0.01}, "none", 3, 0),
        ([shipped(0.0029)], {"left": 0.002}, "helps", 1, 0),
        ([shipped(0.0031)], {"left": 0.002}, "helps", 3, 0),
        ([WRONG], {"left": 0.1, "before": STOPPED}, "helps", 1, 0),
        ([], {"left": math.inf, "before": STOPPED}, "none", 3, 0),
    ],
)
def test_the_setting_that_is_offered(results, more, result, runs, best):
    workaround, applied = found(cause(), results, **more)
    assert (workaround.result, len(applied)) == (result, runs)
    assert (workaround.tried[0].optimization or "all") == applied[best].optimization


def test_the_figures_before_and_after():
    figures = [found(cause(), [RIGHT], before=before)[0] for before in (WRONG, NAN, STOPPED)]
    assert [(each.before, each.after) for each in figures] == [(pytest.approx(0.35), 0), (math.inf, 0), (None, 0)]
