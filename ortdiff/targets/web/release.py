"""The files of onnxruntime-web that a target's name means: from npm by way of a cache, or of a local build."""

import re
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ortdiff.errors import OrtdiffError
from ortdiff.targets.web import npm
from ortdiff.targets.web.versions import EXACT, RUNTIME, TRANSFORMERS, VERSION, Package, numbers, remember

_NEEDED = re.compile(r"package/dist/(ort\.(?:webgpu|all)\.min\.js|ort-wasm[\w.-]*\.(?:wasm|m?js))")
# ort.all has the kernels of a plain `import "onnxruntime-web"`, and in addition WebGL's.
_STEMS = {"web": ("ort.webgpu",), "web-jsep": ("ort.all",), "web-wasm": ("ort.all", "ort.wasm", "ort.webgpu")}


@dataclass(frozen=True)
class Release:
    folder: Path
    bundle: str  # the script in it
    version: str | None  # None for a local build
    library: str | None = None  # which loads this build, with its version

    def files(self) -> dict[str, Path]:
        """All that the page may load; a build's folder may hold much else."""
        return {path.name: path for path in (self.folder / self.bundle, *self.folder.glob("ort-wasm*"))}


def package_of(kind: str) -> Package:
    """Whose versions follow the @ in a target's name."""
    return TRANSFORMERS if kind == TRANSFORMERS.label else RUNTIME


def find_release(target: str) -> Release:
    kind, pinned, wanted = target.partition("@")
    if pinned and not VERSION.fullmatch(wanted):
        return _local_build(kind, wanted)
    version, library = package_of(kind).resolve(wanted or "latest"), None
    if kind == TRANSFORMERS.label:
        # From 4 on it imports onnxruntime-web/webgpu. Whatever 3 imports holds the TypeScript kernels.
        kind, library = "web" if numbers(version) >= (4,) else "web-jsep", f"{kind} {version}"
        version = _loaded_by_transformers(version)
    folder = RUNTIME.folder / version
    if not folder.is_dir():
        _download(version, folder)
    # Before 1.17 there is no ort.all, and ort.webgpu holds the TypeScript kernels.
    return Release(folder, _bundles("web" if numbers(version) < (1, 17) else kind)[0], version, library)


def _bundles(kind: str) -> list[str]:
    return [f"{stem}{suffix}" for stem in _STEMS[kind] for suffix in (".min.js", ".js")]


def _loaded_by_transformers(version: str) -> str:
    record = TRANSFORMERS.folder / version
    if record.is_file():
        return record.read_text()
    runtime = str(npm.view(f"{TRANSFORMERS.name}@{version}", f"dependencies.{RUNTIME.name}"))
    if not EXACT.fullmatch(runtime):
        raise OrtdiffError(
            f"transformers.js {version} does not pin {RUNTIME.name}; to check the one that your project has "
            "installed, name the project's folder, as in web@."
        )
    remember(record, runtime)
    return runtime


def _local_build(kind: str, location: str) -> Release:
    if ".." in location and all(map(VERSION.fullmatch, location.split(".."))):
        raise OrtdiffError(f"{kind}@{location} is a range of releases, which only `ortdiff bisect` takes")
    if kind == TRANSFORMERS.label:
        raise OrtdiffError(f"{location!r} is not a version of transformers.js, such as {kind}@3.8.1")
    root = Path(location).expanduser()
    if not location or not root.is_dir():
        raise OrtdiffError(f"{location!r} is neither a version of {RUNTIME.name}, such as {kind}@1.27.0, nor a folder")
    for folder in (root, root / "dist", root / "js/web/dist", root / "node_modules" / RUNTIME.name / "dist"):
        for bundle in _bundles(kind):
            if (folder / bundle).is_file():
                return Release(folder.resolve(), bundle, None)
    missing = _bundles(kind)[0]
    raise OrtdiffError(f"{root} holds no build of {RUNTIME.name}: {missing} is neither there nor in its dist/")


def _download(version: str, folder: Path) -> None:
    """The folder appears whole or not at all."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=folder.parent) as staging:
            packed = npm.pack(f"{RUNTIME.name}@{version}", Path(staging))
            unpacked = Path(staging, "files")
            unpacked.mkdir()
            with tarfile.open(packed, "r|gz") as archive:
                for member in archive:
                    if member.isfile() and (match := _NEEDED.fullmatch(member.name)):
                        source = archive.extractfile(member)
                        assert source
                        (unpacked / match[1]).write_bytes(source.read())
            unpacked.rename(folder)
    except (OSError, tarfile.TarError) as error:
        if not folder.is_dir():  # otherwise another run was quicker
            raise OrtdiffError(
                f"cannot store {RUNTIME.name} {version} in {folder.parent}: {error}; ORTDIFF_CACHE names another folder"
            ) from error
