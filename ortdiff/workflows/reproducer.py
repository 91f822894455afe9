"""`--repro DIR`: a folder for each fault, boundary error or loss of precision, ready to attach to a bug report.

Nothing from the model reaches a path or a line of code: the script and the page are the same for every model, and
read what differs from case.json.
"""

import itertools
import json
import platform
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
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
from ortdiff.search.reduce import own_values
from ortdiff.search.reproduce import reproduce
from ortdiff.search.trial import Reproduction
from ortdiff.targets.base import Target
from ortdiff.targets.runtime import uses_float16
from ortdiff.text import listed

_TEMPLATES = Path(__file__).with_name("reproducer_templates")


def write_reproducer(case: Case, runs: Sequence[Run], target: Target, avoid: Collection[str], root: Path) -> Reproducer:
    """Where it is, or why there is none. `avoid` names the nodes with defects of their own."""
    return write_reproduction(partial(reproduce, case, runs, target, avoid), case.finding, target, root)


def write_reproduction(
    find: Callable[[], Reproduction | None], finding: Finding, target: Target, root: Path
) -> Reproducer:
    try:
        if (found := find()) is None:
            return Reproducer(None, problem="no part of the model showed it again on a fresh target")
        files = _files(found, finding, target)
        size = sum(len(content) for name, content in files.items() if name.endswith((".onnx", ".pb")))
        folder, specimen = _write(files, finding, root), found.specimen
        own = tuple(own_values(specimen))
        return Reproducer(str(folder), len(specimen.piece.nodes), runs=len(specimen.runs), size=size, own_values=own)
    except (OrtdiffError, OSError, EncodeError) as error:
        return Reproducer(None, problem=str(error))


def _write(files: Mapping[str, bytes | str], finding: Finding, root: Path) -> Path:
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
    specimen, runs = found.specimen, []
    piece = target.loadable(specimen.piece)
    files: dict[str, bytes | str] = {"model.onnx": to_onnx(piece, specimen.runs[-1]).SerializeToString()}
    if specimen.original:
        files["original.onnx"] = to_onnx(specimen.original.piece, specimen.original.feeds).SerializeToString()
    for number, (feeds, checks) in enumerate(zip(specimen.runs, found.checks, strict=True)):
        inputs = {name: feeds[name] for name in piece.inputs}
        outputs = {name: check.expected for name, check in zip(piece.wanted, checks, strict=True)}
        for role, tensors in (("input", inputs), ("output", outputs)):
            for position, (name, value) in enumerate(tensors.items()):
                proto = onnx.numpy_helper.from_array(value, name)
                files[f"test_data_set_{number}/{role}_{position}.pb"] = proto.SerializeToString()
        described = [_described(check.expected, atol=check.atol, rtol=check.rtol) for check in checks]
        runs.append({"inputs": [_described(value) for value in inputs.values()], "outputs": described})

    if case := dict(found.recipe or {}):
        is_half = uses_float16(piece, specimen.runs[-1])
        case |= {"optimization": specimen.optimization, "float16": is_half, "runs": runs}
        files["case.json"] = json.dumps(case, indent=1) + "\n"
        if "bundle" not in case:
            kind = {"is_plugin": "provider" not in case, "is_local": bool(case.get("library"))}
            files["repro.py"] = _render("repro.py.jinja", captures=case["capture"], **kind)
        else:
            files["index.html"] = (_TEMPLATES / "index.html").read_bytes()
            dependencies = {"onnxruntime-web": case["version"]} if case["version"] else {}
            files["package.json"] = json.dumps({"private": True, "dependencies": dependencies}, indent=1) + "\n"
    files["report.md"] = _render(
        "report.md.jinja",
        finding=finding,
        blamed=listed(finding.nodes, 8),
        reported=[sentences.message(finding), *map(sentences.remark, finding.remarks)],
        observed=sentences.observed(found.observed),
        specimen=specimen,
        own=own_values(specimen),
        piece=piece,
        target=target,
        case=case,
        system=case.get("system") or f"{platform.system()} {platform.release()}, {platform.machine()}",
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
