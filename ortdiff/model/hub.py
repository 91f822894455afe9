"""Fetch a model from the Hugging Face Hub, through the hub's own client and cache."""

import glob
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import TypeVar

import onnx
from google.protobuf.message import DecodeError

from ortdiff.errors import OrtdiffError
from ortdiff.model.companions import SETTINGS_FILES, encoder_places, hub_extra, places
from ortdiff.text import closest, listed

Source = TypeVar("Source")


def resolve(source: Source) -> Source | Path:
    """The local file for `hf://OWNER/REPO[@REVISION]/PATH.onnx`. Any other source is returned as it is.

    Its external data, tokenizer, preprocessor and configuration lie around it as in the repository, and so does the
    encoder of a decoder. Nothing that is fetched is code.
    """
    if not isinstance(source, str) or not source.startswith("hf://"):
        return source
    with hub_extra("hf://"):
        from huggingface_hub import parse_hf_uri

    malformed = OrtdiffError(f"{source} is not of the form hf://OWNER/REPO/PATH.onnx")
    try:
        address = parse_hf_uri(source)
    except ValueError:
        raise malformed from None
    if address.type != "model" or not _stays_inside(address.path_in_repo):
        raise malformed
    repository, file = _Repository(address.id, address.revision), PurePosixPath(address.path_in_repo)
    if file.suffix != ".onnx":
        raise repository.lacks(file)
    root = repository.fetch([file, *(place for name in SETTINGS_FILES for place in places(file, name))])
    if not (root / file).is_file():
        raise repository.lacks(file)
    encoder = next((place for place in encoder_places(file) if (repository.fetch([place]) / place).is_file()), None)
    if data := [path.parent / name for path in filter(None, [file, encoder]) for name in _data_files(root / path)]:
        repository.fetch(data)
    return root / file


class _Repository:
    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._revision = name, revision

    def fetch(self, files: Iterable[PurePosixPath]) -> Path:
        """The snapshot's folder, with those of the files that the repository has."""
        with hub_extra("hf://"):
            from huggingface_hub import snapshot_download
            from huggingface_hub.utils.tqdm import tqdm

        class Progress(tqdm):
            """Shown on a terminal, and only where the wait is long."""

            def __init__(self, *arguments: object, **options: object) -> None:
                super().__init__(*arguments, **options | {"disable": None, "delay": 2, "leave": False})  # type: ignore[no-untyped-call]

        patterns = [glob.escape(str(file)) for file in files]
        try:
            folder = snapshot_download(
                self._name, revision=self._revision, allow_patterns=patterns, tqdm_class=Progress
            )
        except Exception as error:  # each release of the client brings its own HTTP library's errors
            raise OrtdiffError(f"cannot fetch hf://{self._name}: {error}") from error
        return Path(folder)

    def lacks(self, file: PurePosixPath) -> OrtdiffError:
        with hub_extra("hf://"):
            from huggingface_hub import list_repo_files

        try:
            models = [name for name in list_repo_files(self._name, revision=self._revision) if name.endswith(".onnx")]
        except Exception as error:
            return OrtdiffError(f"cannot fetch hf://{self._name}/{file}: {error}")
        problem = f"has no model {str(file)!r}" if file.name else "is a repository; add the path of a model in it"
        others = f"; it has {listed(models)}" if models else ": it has no .onnx file"
        return OrtdiffError(f"hf://{self._name} {problem}{closest(file.name, models) or others}")


def _stays_inside(path: str) -> bool:
    return not path.startswith("/") and ".." not in re.split(r"[/\\]", path)


def _data_files(path: Path) -> set[str]:
    """The external data that a model names. Loading it will report a damaged file, or data outside its folder."""
    try:
        proto = onnx.load(path, load_external_data=False)
    except DecodeError:
        return set()
    nodes = [node for function in proto.functions for node in function.node]
    tensors = [*_graph_tensors(proto.graph), *_attribute_tensors(nodes)]
    locations = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return set(filter(_stays_inside, locations))


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from _attribute_tensors(graph.node)


def _attribute_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("g"):
            yield from _graph_tensors(attribute.g)
