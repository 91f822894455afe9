"""`ortdiff fix SITE`, with or without a device's result."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from ortdiff.devices.site import Site, SiteModel
from ortdiff.errors import OrtdiffError
from ortdiff.files import check_writable
from ortdiff.findings import Finding
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import REPORTS, Options
from ortdiff.model.load import load_model
from ortdiff.report.data import FindingReport
from ortdiff.report.fix import ChangeReport, FixReport
from ortdiff.results import Progress
from ortdiff.targets import DEVICE
from ortdiff.targets.web.hosts import find_browser
from ortdiff.targets.web.release import find_release
from ortdiff.workflows import api


def fix_site(
    site: Site,
    model: SiteModel,
    output: Path,
    options: Options,
    progress: Progress | None,
    repair: Callable[[Path, Options, Sequence[Finding]], FixReport],
) -> FixReport:
    """`repair` takes the model, the options for this machine, and the findings that it must mend unseen."""
    if output.resolve().is_relative_to(site.folder.resolve()):
        raise OrtdiffError(f"cannot write {output}: a site must stay as it is; name a file outside it")
    device = options.target if (options.target or "").startswith(DEVICE) else None
    results = [Path(device.removeprefix(DEVICE))] if device else []
    check_writable(output, results)
    api.check_destinations(options, [*model.stored.files, output])
    failing = _failing_there(model, options, progress) if device else []
    causes = [(finding, told) for finding, told in failing if finding.fix]
    unwritten: dict[str, Any] = dict.fromkeys(REPORTS)
    quiet = replace(options, **unwritten)
    with tempfile.TemporaryDirectory(prefix="ortdiff-", ignore_cleanup_errors=True) as folder:
        local = _as_near_as_possible(quiet, model) if device else quiet
        report = repair(_as_it_was(model, Path(folder)), local, [finding for finding, _ in causes])
    if device:
        report.repair.device, changes = device, report.repair.changes
        left = [told for finding, told in causes if not _is_mended(finding, changes)]
        report.findings += left if changes else [told for _, told in failing]
        again = f"ortdiff probe {output} --inputs {model.stored.model.parent} --target {site.target} --output NEW"
        report.notes += [f"Only the device can show that it is right there. Probe it again: {again}"] * bool(changes)
    api.write_reports(report, api.destinations(options))
    return report


def _failing_there(
    model: SiteModel, options: Options, progress: Progress | None
) -> list[tuple[Finding, FindingReport]]:
    loaded = load_model(model.stored.model)
    comparison = api.compare_loaded([loaded], api.read_inputs(loaded, options), options, progress)
    pairs = zip(comparison.findings, apply_gate(comparison, options).decisions, strict=True)
    return [(finding, FindingReport.of(finding, decision)) for finding, decision in pairs if decision.fails]


def _as_near_as_possible(options: Options, model: SiteModel) -> Options:
    """The site's release in a browser of this machine, and without one, the default targets."""
    stored = model.stored
    with suppress(OrtdiffError):
        if stored.target and find_browser() and find_release(stored.target):
            settings = dict(stored.provider_options), dict(stored.session_options)
            return replace(options, target=stored.target, provider_options=settings[0], session_options=settings[1])
    return replace(options, target=None)


def _as_it_was(model: SiteModel, folder: Path) -> Path:
    """An application loads one file, or one file of weights beside it, and not a site's many."""
    proto, path = onnx.load(model.stored.model), folder / model.stored.model.name
    onnx.save(proto, path, save_as_external_data=not model.was_one_file, location=f"{path.name}_data")
    return path


def _is_mended(finding: Finding, changes: Sequence[ChangeReport]) -> bool:
    """Nothing here can tell, so it goes by whether each of its nodes was rewritten."""
    if finding.kind == "precision" and any(change.rewrite == "float32" and not change.nodes for change in changes):
        return True
    changed = {name for change in changes for name in change.nodes}
    return changed.issuperset(finding.nodes) if finding.kind == "fault" else not changed.isdisjoint(finding.nodes)
