"""Write a site."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ortdiff import __version__
from ortdiff.devices import arithmetic, site
from ortdiff.devices.graphs import Graphs
from ortdiff.devices.plan import Json, forms_of, halves_of, plan_set
from ortdiff.devices.shelf import Shelf
from ortdiff.devices.walk import before_boundaries
from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Model, Value, tensor
from ortdiff.model.inputs.save import save_inputs
from ortdiff.model.slicing import with_overrides
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.randoms import Randoms
from ortdiff.results import Progress
from ortdiff.targets import web
from ortdiff.targets.admission import check_forced_nodes, check_free_dimensions
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.session_options import CAPTURE, parse_session_options
from ortdiff.targets.trials import idle_model
from ortdiff.targets.web import wire
from ortdiff.targets.web.release import Release
from ortdiff.targets.web.target import typed_options
from ortdiff.targets.web.versions import numbers
from ortdiff.targets.web.weights import FIRST_WITH_EXTERNAL_DATA

_PAGE = Path(__file__).with_name("page")
_SHARED_SCRIPTS = [Path(web.__file__).with_name("page") / name for name in ("session.js", "watch.js", "wire.js")]

# How the result's bytes are shared out. The nodes' figures come first, then the outputs, and witnesses get the rest.
MAX_CHECKS = 30_000
_BYTES_PER_CHECK, _BYTES_PER_SAMPLE = 100, 16  # once compressed
_SAMPLES, _ALL_SAMPLES = 16, 60_000  # elements of a node that differs; of all nodes together
_OUTPUT_BYTES = 5_000_000
_WITNESSES = 8
_SLACK = 0.93  # gzip takes back nearly all that base64 adds


@dataclass(frozen=True)
class Probed:
    """A model that goes into a site."""

    name: str
    model: Model  # of a file
    input_sets: list[dict[str, Value]]
    settings: TargetSettings
    seed: int


@dataclass(frozen=True)
class Written:
    download_bytes: int
    checks: int  # nodes, in all input sets
    cut_outputs: list[str]  # too large to come home whole


def write_site(folder: Path, probed: Sequence[Probed], target: str, release: Release, progress: Progress) -> Written:
    runtime = _copy_runtime(release, folder / "runtime")
    inline = bool(release.version) and numbers(release.version or "") < FIRST_WITH_EXTERNAL_DATA
    entries, sets, output_bytes = [], list[Json](), list[tuple[str, int]]()
    for each in probed:
        own = _new_folder(folder, each.name)
        entry, planned, sizes = _write_model(own, each, inline, progress)
        entries.append(entry)
        sets += planned
        output_bytes += sizes
    checks = [check for each in sets for chunk in each["chunks"] for check in chunk["checks"]]
    if not checks:
        raise OrtdiffError("there is nothing to run on a device: the model only has constants and views")
    if len(checks) > MAX_CHECKS:
        raise OrtdiffError(
            f"the input sets run {len(checks):,} nodes in all, beyond the limit of {MAX_CHECKS:,} for one result; "
            "give fewer with --inputs"
        )
    paths = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    digests = {path: site.digest_of(folder / path) for path in paths}
    scripts = {runtime["bundle"], runtime["loader"]}  # the browser loads these itself
    fetched = [path for path in paths if re.fullmatch(r"runtime/.*|[^/]*/(plan\.json|\w+\.bin)", path)]
    manifest = {
        "ortdiff": "site",
        "format": site.FORMAT,
        "target": target,
        "runtime": runtime,
        "models": entries,
        "files": {
            path: {"bytes": (folder / path).stat().st_size, "sha256": digests[path]}
            for path in fetched
            if path not in scripts
        },
        "digests": digests,
        "bytes": sum((folder / path).stat().st_size for path in fetched),
        "checks": len(checks),
        "needs_f16": any("half" in check for check in checks),
        "timeout": max(each.settings.timeout for each in probed),
        "arithmetic": {"samples": arithmetic.SAMPLES, "factors": arithmetic.LARGEST_FACTOR},
        **_budget(len(checks), [size for _, size in output_bytes]),
    }
    identity = hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:32]
    (folder / site.MANIFEST).write_text(json.dumps({**manifest, "id": identity, "version": __version__}, indent=1))
    (folder / "page").mkdir()
    for path in (*_PAGE.glob("*.js"), *_SHARED_SCRIPTS):
        shutil.copyfile(path, folder / "page" / path.name)
    shutil.copyfile(_PAGE / "index.html", folder / "index.html")
    cut = dict.fromkeys(name for name, size in output_bytes if size > manifest["output_bytes"])
    return Written(manifest["bytes"], len(checks), list(cut))


def _budget(checks: int, output_bytes: Sequence[int]) -> Json:
    """Small outputs stay whole, and the large ones share what they leave."""
    left, room = _OUTPUT_BYTES, _OUTPUT_BYTES
    for place, size in enumerate(sorted(output_bytes)):
        room = left // (len(output_bytes) - place)
        if size > room:
            break
        left -= size
    samples = min(_SAMPLES, _ALL_SAMPLES // checks)
    used = sum(min(size, room) for size in output_bytes) + checks * (_BYTES_PER_CHECK + samples * _BYTES_PER_SAMPLE)
    return {
        "result_bytes": site.RESULT_BYTES,
        "output_bytes": room,
        "samples": samples,
        "witnesses": _WITNESSES,
        "witness_bytes": max(0, int(_SLACK * site.RESULT_BYTES) - used),
    }


def _copy_runtime(release: Release, folder: Path) -> Json:
    """Only the one build of the several in a release that its bundle loads, without threads."""
    files = release.files()
    named = re.search(r"(ort-wasm-simd-threaded[.\w]*)\.mjs", files[release.bundle].read_text("utf-8"))
    stem = named[1] if named else "ort-wasm-simd.jsep"
    # Many hosts do not know .mjs, and a browser refuses a module of an unknown type.
    copies = {"bundle": (release.bundle, release.bundle), "wasm": (f"{stem}.wasm", f"{stem}.wasm")}
    copies |= {"loader": (f"{stem}.mjs", f"{stem}.js")} if named else {}
    folder.mkdir()
    for source, name in copies.values():
        if source not in files:
            raise OrtdiffError(f"{release.folder} lacks {source}, which {release.bundle} loads")
        shutil.copyfile(files[source], folder / name)
    (folder / "idle.bin").write_bytes(idle_model().SerializeToString())
    return {
        "name": ", ".join(filter(None, [release.library, f"onnxruntime-web {release.version or '(local build)'}"])),
        "version": release.version,
        "idle": "runtime/idle.bin",
        "loader": None,
        **{role: f"runtime/{name}" for role, (_, name) in copies.items()},
    }


def _new_folder(root: Path, name: str) -> Path:
    """A name that every host serves as it is."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "-", name.removesuffix(".onnx")).strip("-_")[:60] or "model"
    taken = {"page", *(path.name.lower() for path in root.iterdir())}
    choices = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(taken) + 2))
    (folder := root / next(choice for choice in choices if choice.lower() not in taken)).mkdir()
    return folder


def _write_model(
    folder: Path, probed: Probed, inline: bool, progress: Progress
) -> tuple[Json, list[Json], list[tuple[str, int]]]:
    """Its entry in the manifest, the plan of each input set, and the bytes of each output."""
    settings, shelf = probed.settings, Shelf(folder)
    options = parse_session_options(settings.session_options, settings.provider_options)
    check_forced_nodes(settings.provider_options, probed.model)
    check_free_dimensions(options.free_dimensions, probed.model)
    graphs, sets, sizes = Graphs(shelf, inline=inline), [], []
    for number, feeds in enumerate(probed.input_sets):
        progress("planning the test", number, len(probed.input_sets))
        randoms = _drawn(with_overrides(probed.model, feeds), feeds, probed.seed)
        shipment = randoms.shipment()
        forms = forms_of(shipment)
        planned = plan_set(shipment, forms, before_boundaries(shipment, halves_of(forms)), graphs)
        tensors = {name: tensor(value) for name, value in shipment.feeds.items() if wire.can_carry(value)}
        (folder / f"feeds{number}.bin").write_bytes(b"".join(wire.pack({}, tensors)))
        if randoms.feeds:  # another machine would draw other values from the same seed
            np.savez(folder / f"draws{number}.npz", *map(tensor, randoms.feeds.values()))
        sets.append({**planned, "feeds": f"feeds{number}.bin", "draws": list(randoms.feeds)})
        sizes += [(name, tensor(forms[name]).nbytes) for name in planned["shipped"]["outputs"]]
    (folder / "graphs.bin").write_bytes(graphs.data)
    provider_options = {key: text for key, text in settings.provider_options.items() if key != CAPTURE}
    session = {"optimization": settings.optimization, "capture": options.capture, "entries": options.entries}
    plan = {
        "folder": folder.name,
        "graphs": "graphs.bin",
        "parts": graphs.parts,
        "inline": inline,
        "session": {**session, "dimensions": options.free_dimensions},
        "provider_options": typed_options(provider_options),
        "sets": sets,
    }
    (folder / "plan.json").write_text(json.dumps(plan, separators=(",", ":")))
    assert probed.model.path
    file_name = f"{folder.name}.onnx"
    save_inputs(probed.input_sets, folder)
    entry = {
        "name": probed.name,
        "path": f"{folder.name}/{file_name}",
        "plan": f"{folder.name}/plan.json",
        "was_one_file": shelf.copy_model(probed.model.path, file_name),
        "chunks": [len(each["chunks"]) for each in sets],
        "seed": probed.seed,
        "optimization": settings.optimization,
        "provider_options": dict(settings.provider_options),
        "session_options": dict(settings.session_options),
    }
    return entry, sets, sizes


def _drawn(model: Model, feeds: Mapping[str, Value], seed: int) -> Randoms:
    randoms = Randoms(model, seed, feeds)
    inner = (each for node in model.graph.nodes for each in node.inner_nodes())
    if node := next(filter(randoms.covers, inner), None):
        raise OrtdiffError(f"{node.name!r} draws random values inside an If, Loop or Scan, which a page cannot repeat")
    return randoms.draw_all(ModelCpu(model))
