"""Read a model's file into a draft, and write a draft so that an interrupt leaves no half-written file."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ortdiff.errors import OrtdiffError
from ortdiff.files import check_writable, replacing, same_file
from ortdiff.model.graph import Model
from ortdiff.model.mapping import map_file
from ortdiff.model.skim import OWN_FILE, skimmed
from ortdiff.repair.draft import LOCATION, OWN_NAME, Draft, is_weight

_PAGE = 4096  # a runtime can map a tensor that starts on one
_ALIGNED_FROM = 1 << 20  # bytes
_WORD = 16


class Original:
    """A model's files, which are only ever read."""

    def __init__(self, path: Path, loaded: Model) -> None:
        self.path = path
        proto = without_weights(path)
        locations = dict.fromkeys(entry.value for entry in _location_entries(proto))
        self._locations = [location for location in locations if location != OWN_FILE]
        self.draft = Draft.of(proto, loaded)

    @property
    def files(self) -> list[Path]:
        return [self.path, *(self.path.parent / location for location in self._locations)]

    def files_for(self, output: Path) -> list[Path]:
        return [output, *self._data_files(output).values()]

    def check_output(self, output: Path, protected: Iterable[Path] = ()) -> None:
        if output.exists() and not output.is_file() and not output.is_dir():
            raise OrtdiffError(f"cannot write {output}: the model is checked once it is written, so name a file")
        for path in self.files_for(output):
            check_writable(path, [*self.files, *protected])
        for data in filter(Path.exists, self._data_files(output).values()):
            readers = {path.name for path in (output, *output.parent.glob("*.onnx")) if _reads(path, data)}
            if readers != {output.name}:  # only what an earlier run wrote for this very file is replaced
                whose = (
                    f"{min(readers - {output.name})} reads it" if readers else f"it does not belong to {output.name}"
                )
                raise OrtdiffError(f"cannot write {data}: {whose}; choose another name for the model")

    def copy_to(self, output: Path) -> None:
        """Byte for byte, but for the names of its external data files."""
        self.check_output(output)
        data_files = self._data_files(output)
        with ExitStack() as stack:  # the model takes its place last
            file = stack.enter_context(replacing(output))
            for location, path in data_files.items():
                with (self.path.parent / location).open("rb") as source:
                    shutil.copyfileobj(source, stack.enter_context(replacing(path)))
            if not data_files:
                file.write(map_file(self.path).data)
                return
            proto = onnx.load(self.path, format="protobuf", load_external_data=False)
            for entry in _location_entries(proto):
                entry.value = data_files[entry.value].name
            file.write(proto.SerializeToString())

    def save(self, draft: Draft, output: Path) -> None:
        """Each tensor that was external stays so, in the counterpart of its file."""
        self.check_output(output)
        draft = draft.copy()
        _restore_names(draft)
        stand_ins: dict[ir.Value, ir.TensorProtocol] = {}
        by_location: dict[str, list[ir.Value]] = {}
        for value in list(draft.values()):
            if (
                LOCATION in value.meta
                and value.const_value is not None
                and (value.is_initializer() or is_weight(value))
            ):
                by_location.setdefault(value.meta[LOCATION], []).append(value)
        data_files = self._data_files(output)
        with ExitStack() as stack:
            file = stack.enter_context(replacing(output))
            for location, values in by_location.items():
                path = data_files[location]
                data = stack.enter_context(replacing(path))
                for value in values:
                    tensor = value.const_value
                    assert tensor is not None
                    data.write(bytes(-data.tell() % (_PAGE if tensor.nbytes >= _ALIGNED_FROM else _WORD)))
                    stored = ir.ExternalTensor(
                        path.name,
                        data.tell(),
                        tensor.nbytes,
                        tensor.dtype,
                        shape=ir.Shape(tensor.shape.numpy()),
                        name="",
                        doc_string=tensor.doc_string,
                        metadata_props=dict(tensor.metadata_props),
                    )
                    data.write(tensor.tobytes())
                    if node := value.producer():
                        node.attributes["value"] = ir.AttrTensor("value", stored)
                    else:
                        stand_ins[value] = stored
            file.write(draft.proto(stand_ins).SerializeToString())

    def _data_files(self, output: Path) -> dict[str, Path]:
        """`model.onnx_data` becomes `fixed.onnx_data`, since loaders go by that ending."""
        names: dict[str, Path] = {}
        for number, location in enumerate(self._locations):
            ending = location.removeprefix(self.path.name)
            if ending == location or not ending or Path(location).name != location:
                ending = f".{number}.data" if number else ".data"
            names[location] = output.with_name(output.name + ending)
        return names


def without_weights(path: Path) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(bytes(skimmed(map_file(path).data)))


def _reads(model: Path, data: Path) -> bool:
    with suppress(OSError, ValueError, IndexError, DecodeError):  # it is no model
        return any(same_file(model.parent / entry.value, data) for entry in _location_entries(without_weights(model)))
    return False


def _location_entries(model: onnx.ModelProto) -> Iterator[onnx.StringStringEntryProto]:
    def tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
        for attribute in (attribute for node in nodes for attribute in node.attribute):
            yield attribute.t
            yield from attribute.g.initializer
            yield from tensors(attribute.g.node)

    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for tensor in (*model.graph.initializer, *tensors(nodes)):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            yield from (entry for entry in tensor.external_data if entry.key == "location")


def _restore_names(draft: Draft) -> None:
    """Two branches may use one name, but one graph may not: there a node keeps the name that ortdiff gave it."""
    for graph in draft.model.graphs():
        taken = {node.name for node in graph}
        for node in graph:
            if (own := node.meta.get(OWN_NAME)) and own not in taken:
                node.name = own
                taken.add(own)
