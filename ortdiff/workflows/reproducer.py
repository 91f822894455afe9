"""`--repro DIR`: a folder for each fault, boundary error or loss of precision, ready to attach to a bug report.

Nothing from the model reaches a path or a line of code: the script and the page are the same for every model, and
read what differs from case.json.
"""

import itertools
import json
import platform
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import jinja2
import onnx
import onnxruntime
from google.protobuf.message import EncodeError

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Finding, Reproducer
from ortdiff.model.export import to_onnx
from ortdiff.model.graph import Array
from ortdiff.observe.cases import Case
from ortdiff.observe.run import Run
from ortdiff.report import sentences
from ortdiff.search.shrink import Reproduction, Search
from ortdiff.targets.base import Target

_TEMPLATES = Path(__file__).with_name("reproducer_templates")


def write_reproducer(case: Case, runs: Sequence[Run], target: Target, avoid: Collection[str], root: Path) -> Reproducer:
    """Where it is, or why there is none. `avoid` names the nodes with defects of their own."""
    run = runs[case.finding.input_set or 0]
    try:
        if case.witness is None or run.counterparts is not None:
            raise OrtdiffError("only the first causes of a run get one, and none with --against")
        found = Search(case.finding, case.witness, run.shipment.line, target, avoid).smallest()
        if found is None:
            raise OrtdiffError("no part of the model showed it again on a fresh target")
        return Reproducer(str(_write(found, case.finding, target, root)), len(found.piece.nodes))
    except (OrtdiffError, OSError, EncodeError) as error:
        return Reproducer(None, problem=str(error))


def _write(found: Reproduction, finding: Finding, target: Target, root: Path) -> Path:
    files = _files(found, finding, target)
    folder = _new_folder(root, finding.kind)
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _new_folder(root: Path, kind: str) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        try:
            (folder := root / f"{kind}-{number}").mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _files(found: Reproduction, finding: Finding, target: Target) -> dict[str, bytes | str]:
    piece = target.loadable(found.piece)
    inputs = {name: found.feeds[name] for name in piece.inputs}
    outputs = {name: check.expected for name, check in zip(piece.wanted, found.checks, strict=True)}
    files: dict[str, bytes | str] = {"model.onnx": to_onnx(piece, inputs).SerializeToString()}
    for role, tensors in (("input", inputs), ("output", outputs)):
        for position, (name, value) in enumerate(tensors.items()):
            proto = onnx.numpy_helper.from_array(value, name)
            files[f"test_data_set_0/{role}_{position}.pb"] = proto.SerializeToString()

    if case := target.recipe():
        case |= {
            "optimization": found.mode.optimization,
            "inputs": [_described(value) for value in inputs.values()],
            "outputs": [_described(check.expected, atol=check.atol, rtol=check.rtol) for check in found.checks],
        }
        files["case.json"] = json.dumps(case, indent=1) + "\n"
        if "bundle" not in case:
            files["repro.py"] = _render("repro.py.jinja", is_plugin="provider" not in case)
        else:
            files["index.html"] = (_TEMPLATES / "index.html").read_bytes()
            dependencies = {"onnxruntime-web": case["version"]} if case["version"] else {}
            files["package.json"] = json.dumps({"private": True, "dependencies": dependencies}, indent=1) + "\n"
    files["report.md"] = _render(
        "report.md.jinja",
        finding=finding,
        reported=[sentences.message(finding), *map(sentences.remark, finding.remarks)],
        observed=sentences.observed(found.observed),
        found=found,
        piece=piece,
        target=target,
        case=case,
        system=f"{platform.system()} {platform.release()}, {platform.machine()}",
        reference=onnxruntime.__version__,
    )
    return files


def _described(value: Array, **tolerances: float) -> dict[str, Any]:
    return {"type": value.dtype.name, "dims": value.shape, "bytes": value.nbytes, **tolerances}


def _render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template).render(values)
