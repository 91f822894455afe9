"""Save input sets in a form that `--inputs` reads back."""

import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from onnx import numpy_helper

from ortdiff import files
from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Value, tensor


def save_inputs(sets: list[dict[str, Value]], path: Path) -> None:
    if path.suffix.lower() == ".npz":
        _save_archive(sets, path)
    elif path.suffix:
        raise OrtdiffError(f"inputs are saved as an .npz file or a folder without a suffix, not as {path}")
    else:
        _save_folder(sets, path)


def _save_archive(sets: list[dict[str, Value]], path: Path) -> None:
    if len(sets) > 1 or not all(isinstance(value, np.ndarray) for value in sets[0].values()):
        raise OrtdiffError(f"{path} can hold one set of plain tensors, and this run has more; name a folder instead")
    # np.savez takes names as keywords, so it cannot save an input called "file".
    with files.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in sets[0].items():
            array = tensor(value)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)


def _save_folder(sets: list[dict[str, Value]], folder: Path) -> None:
    files.check_folder_writable(folder)
    if any(folder.glob("test_data_set_*")):
        raise OrtdiffError(f"{folder} already holds test data; remove it, or name another folder")
    add_inputs(sets, folder)


def add_inputs(sets: list[dict[str, Value]], folder: Path) -> None:
    """After those that are there."""
    for number, feeds in enumerate(sets, len(list(folder.glob("test_data_set_*")))):
        subfolder = folder / f"test_data_set_{number}"
        subfolder.mkdir(parents=True)
        for position, (name, value) in enumerate(feeds.items()):
            with files.replacing(subfolder / f"input_{position}.pb") as file:
                file.write(serialized(name, value))


def serialized(name: str, value: Value) -> bytes:
    if isinstance(value, list):
        return numpy_helper.from_list(value, name).SerializeToString()
    if value is None:
        return numpy_helper.from_optional(None, name).SerializeToString()
    return numpy_helper.from_array(value, name).SerializeToString()
