"""What release 0.2.0 wrote for the examples still serves. Never edit those files: they stand for users' own."""

from pathlib import Path

import pytest

import ortdiff
from ortdiff.gate.config import resolve_runs
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests.adapters import require_f16_runtime

STORED = Path(__file__).parent / "format_1/0.2.0"
EXAMPLES = Path(__file__).parents[2] / "examples"


def compare(name, **options):
    return ortdiff.compare(EXAMPLES / f"{name}.onnx", EXAMPLES / f"{name}.npy", config=False, **options)


@pytest.mark.parametrize(
    ("baseline", "name", "options"),
    [
        ("float16.json", "encoder_fp16", {}),
        ("boundary.json", "pitch", {"arithmetic": "low"}),
        ("matrix.json", "encoder", {"against": EXAMPLES / "encoder_fp16.onnx", "target": ["wgpu", "ort:cpu"]}),
    ],
)
def test_a_report_is_a_baseline_for_the_same_failure(baseline, name, options):
    require_f16_runtime()
    assert not compare(name, **options).passed
    result = compare(name, baseline=STORED / baseline, **options)
    findings = [finding for run in getattr(result, "runs", [result]) for finding in run.findings]
    assert "in the baseline" in [finding.excused for finding in findings]
    with open_target("wgpu", TargetSettings()) as target:  # they were written on lavapipe, and a GPU errs otherwise
        assert result.passed or not target.adapter.is_software


def test_the_report_of_a_repair_opens_and_excuses_nothing_that_was_repaired():
    report = compare("encoder_fp16", target="wgpu", baseline=STORED / "fix.json")
    assert not report.passed
    assert "not in the baseline" in report.findings[0].remarks


def test_the_configuration_opens():
    first, second = resolve_runs({}, STORED / "ortdiff.toml")
    assert (first.target, second.target, first.budget) == ("wgpu", "ort:cpu", True)
    assert (first.require[0].measure, first.require[0].bound, first.waivers[0].op) == ("cosine", 0.999, ("Pow",))
    assert (first.baseline.name, first.session_options) == ("matrix.json", {"session.disable_prepacking": "1"})
