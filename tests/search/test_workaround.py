import json
import re

import ortdiff
from ortdiff.targets.base import Target
from ortdiff.targets.cpu import CpuTarget
from tests.models import model, node, normal
from tests.runtimes import OLD_JSEP, defects, fused_activation, large_mean, require


def workarounds(*arguments, **options):
    report = ortdiff.compare(*arguments, config=False, **options)
    return [remark for finding in defects(report) for remark in finding.remarks if "workaround" in remark]


def test_the_forced_nodes_repair_the_model_when_applied():
    case = (*large_mean(), require("ort-webgpu"))
    (remark,) = workarounds(*case)
    names, before, after = re.fullmatch(
        r"workaround: forceCpuNodeNames (.*) repairs the outputs: atol (.*) before, atol (.*) after", remark
    ).groups()
    assert float(after) < 1e-3 < float(before)
    options = {"forceCpuNodeNames": "\n".join(json.loads(names))}
    assert ortdiff.compare(*case, config=False, provider_options=options).passed


def test_the_optimization_level_repairs_a_defect_of_fusion_when_applied():
    case = (*fused_activation(), require(OLD_JSEP))
    (remark,) = workarounds(*case)
    assert remark.startswith("workaround: optimization level basic repairs")
    assert ortdiff.compare(*case, config=False, optimization="basic").passed


def test_a_setting_that_does_not_help_is_not_offered(monkeypatch):
    real, shipped_runs = CpuTarget.run, []

    def run(self, piece, feeds):
        outcome = real(self, piece, feeds)
        if piece.as_shipped and "y" in piece.wanted and "a" in [entry.name for entry in piece.nodes]:
            shipped_runs.append(self.settings.optimization)
            outcome.tensors["y"] = outcome.tensors["y"] + 1
        return outcome

    monkeypatch.setattr(CpuTarget, "run", run)
    monkeypatch.setattr(CpuTarget, "open", Target.open)
    feeds = {"x": normal(8)}
    case = model([node("Neg", "x", "a"), node("Abs", "a", "y")], feeds), feeds, "ort:cpu"
    assert workarounds(*case, workaround=False) == []
    assert set(shipped_runs) == {"all"}
    (remark,) = workarounds(*case)
    assert remark.startswith("no workaround found")
    assert shipped_runs[-3:] == ["extended", "basic", "disabled"]
