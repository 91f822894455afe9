"""Turn stored tensors into read-only arrays, mapping external data rather than reading it."""

import math
import re
from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array
from ortdiff.model.mapping import map_file
from ortdiff.model.skim import OWN_FILE

MAX_ELEMENTS = 2**32


class WeightReader:
    def __init__(self, folder: Path | None, own_file: Array | None = None) -> None:
        self._folder = folder
        self._files: dict[str, Array] = {} if own_file is None else {OWN_FILE: own_file}

    def read(self, tensor: onnx.TensorProto) -> Array:
        _check_size(tensor.name, list(tensor.dims))
        try:
            array = self._external(tensor) if uses_external_data(tensor) else onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise OrtdiffError(f"tensor {tensor.name!r} is damaged: {error}") from error
        array.flags.writeable = False
        return array

    def read_sparse(self, sparse: onnx.SparseTensorProto) -> Array:
        _check_size(sparse.values.name, list(sparse.dims))
        values, indices = self.read(sparse.values), self.read(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense

    def read_constant(self, node: onnx.NodeProto) -> Array:
        if len(node.attribute) != 1 or len(node.output) != 1:
            raise OrtdiffError(f"Constant node {node.name!r} must have exactly one value and one output")
        attribute = node.attribute[0]
        if attribute.name == "value":
            return self.read(attribute.t)
        if attribute.name == "sparse_value":
            return self.read_sparse(attribute.sparse_tensor)
        try:
            value = onnx.helper.get_attribute_value(attribute)
            if "string" in attribute.name:
                return np.asarray(np.char.decode(value, "utf-8")).astype(object)
            return np.array(value, np.float32 if "float" in attribute.name else np.int64)
        except (ValueError, TypeError) as error:
            raise OrtdiffError(f"Constant node {node.name!r} is damaged: it holds no {attribute.name!r}") from error

    def _external(self, tensor: onnx.TensorProto) -> Array:
        info = ExternalDataInfo(tensor)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        packed = re.match(r"u?int[24]$|float[46]_", dtype.name)
        size = info.length if packed or info.location == OWN_FILE else math.prod(tensor.dims) * dtype.itemsize
        data = self._map(info.location)[info.offset or 0 :][:size]
        if size is not None and data.size < size:
            raise OrtdiffError(f"external data file {info.location!r} is truncated: tensor {tensor.name!r} is cut off")
        if packed:
            inline = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
            return onnx.numpy_helper.to_array(inline)
        return data.view(dtype).reshape(tuple(tensor.dims))

    def _map(self, location: str) -> Array:
        if location not in self._files:
            path = self._locate(location)
            refuse_lfs_pointer(path)
            self._files[location] = map_file(path)
        return self._files[location]

    def _locate(self, location: str) -> Path:
        if self._folder is None:
            raise OrtdiffError(f"the model keeps weights in {location!r}: pass its path, so that they can be found")
        path = self._folder / location
        if not any(path.resolve().is_relative_to(folder) for folder in self._trusted_folders(self._folder)):
            raise OrtdiffError(f"external data {location!r} lies outside the model's folder; move it next to the model")
        if not path.is_file():
            raise OrtdiffError(f"external data file {location!r} is missing; it belongs next to the model")
        return path

    @staticmethod
    def _trusted_folders(folder: Path) -> list[Path]:
        # A Hugging Face cache links each file of a snapshot into the repository's blobs folder.
        folder = folder.resolve()
        return [folder, *(parent.parent / "blobs" for parent in folder.parents if parent.name == "snapshots")]


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            raise OrtdiffError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`")


def _check_size(name: str, shape: list[int]) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise OrtdiffError(f"tensor {name!r} has shape {shape}, beyond the limit of {MAX_ELEMENTS:,} elements")
