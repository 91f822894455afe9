"""Turn a value as the user has it into what the model declares, or say what would be lost."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array, Value
from ortdiff.model.inputs.declared import Declared, check_size
from ortdiff.model.inputs.sources import Entry, Message
from ortdiff.text import shape_text


def conform(entry: Entry, declared: Declared) -> Value:
    """C-contiguous arrays in native byte order, of the declared dtype and rank."""
    try:
        value = _parsed(entry.value, declared)
        if value is None and declared.optional:
            return None
        if not declared.sequence:
            return _tensor(value, declared)
        if not isinstance(value, list | tuple):
            raise OrtdiffError("it is one tensor; give a list, in JSON or as a .pb file")
        return [_tensor(item, declared) for item in value]
    except OrtdiffError as error:
        raise OrtdiffError(f"input {declared.name!r} from {entry.origin} should be {declared}, but {error}") from None


def _parsed(value: Any, declared: Declared) -> Any:
    try:
        return value.parse(declared) if isinstance(value, Message) else value
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise OrtdiffError(f"the file holds no such ONNX value, or is truncated ({error})") from error


def _tensor(value: Any, declared: Declared) -> Array:
    if isinstance(value, Mapping):
        array = _javascript_tensor(value, declared.dtype)
    elif hasattr(value, "__array__") and (given := np.asarray(value)).dtype != object:
        check_size("it", given.shape)
        array = _cast(given, declared.dtype)
    else:
        array = _from_lists(value, declared.dtype)
    return np.asarray(_shaped(array, declared), order="C")


def _javascript_tensor(value: Mapping[str, Any], dtype: np.dtype[Any]) -> Array:
    """What JSON.stringify makes of an ort.Tensor, a transformers.js Tensor or a typed array."""
    if isinstance(value.get("ort_tensor"), Mapping):
        value = value["ort_tensor"]
    data = value.get("cpuData", value.get("data", value))
    if isinstance(data, Mapping):
        try:
            data = [data[str(index)] for index in range(len(data))]
        except KeyError:
            raise OrtdiffError('it is an object that is not of the form {"dims": [...], "data": [...]}') from None
    array = _from_lists(data, dtype)
    if value.get("type") == "float16" and np.asarray(data).dtype.kind == "i" and array.max(initial=0) > 1024:
        raise OrtdiffError("its float16 data may be the bits of a Uint16Array; dump numbers, without the type")
    dims = value.get("dims", value.get("shape", array.shape))
    if not isinstance(dims, list | tuple) or not all(type(size) is int and size >= 0 for size in dims):
        raise OrtdiffError(f"its dims are {dims!r}")
    if math.prod(dims) != array.size:
        raise OrtdiffError(f"its dims {shape_text(dims)} do not fit its {array.size:,} values")
    return array.reshape(dims)


def _from_lists(value: Any, dtype: np.dtype[Any]) -> Array:
    try:
        objects = np.array(value, dtype=object)  # keeps integers beyond 2^53 whole
    except ValueError:
        raise OrtdiffError("its lists are of unequal lengths") from None
    items = objects.ravel().tolist()
    if any(isinstance(item, list | tuple | np.ndarray) for item in items):
        raise OrtdiffError("its lists are of unequal lengths, or nested beyond the limit of 64 levels")
    if dtype.hasobject:
        if wrong := [item for item in items if not isinstance(item, str)]:
            raise OrtdiffError(f"it holds {wrong[0]!r}, which is not text")
        return objects
    numbers = [item if type(item) in (int, float) else _number(item) for item in items]
    try:
        if dtype.kind not in "iu":
            return _cast(np.array(numbers, np.float64).reshape(objects.shape), dtype)
        if wrong := [number for number in numbers if number % 1 != 0]:
            raise OrtdiffError(f"it holds {wrong[0]}, which is not a whole number")
        return np.array([int(number) for number in numbers], dtype).reshape(objects.shape)
    except OverflowError:
        raise OrtdiffError(f"its values, {min(numbers)} to {max(numbers)}, do not fit in {dtype.name}") from None


def _number(item: Any) -> float:
    if isinstance(item, bool | np.number | np.bool_):
        number: float = item if isinstance(item, bool) else item.item()
        return number
    if item is None:
        raise OrtdiffError('it holds null, which JSON.stringify writes for NaN and infinity; write "NaN" or "Infinity"')
    if isinstance(item, str):  # a BigInt, NaN or infinity, which JSON has no other way to hold
        for parse, text in ((int, item.removesuffix("n")), (float, item)):
            try:
                return parse(text)
            except ValueError:
                continue
    raise OrtdiffError(f"it holds {repr(item)[:40]}, which is not a number")


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype:
        return array
    if dtype.hasobject:
        if array.dtype.kind not in "UST":
            raise OrtdiffError(f"it is {array.dtype.name}")
        return (np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).astype(object)
    if array.dtype == np.dtype(("V", dtype.itemsize)) and dtype.kind == "V":
        return array.view(dtype)  # numpy saves bfloat16 and its kin as raw bytes
    if not np.can_cast(array.dtype, np.complex128 if dtype.kind == "c" else np.float64, "same_kind"):
        raise OrtdiffError(f"it is {'text' if array.dtype.kind in 'UST' else array.dtype.name}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if _is_inexact(array.dtype) and _is_inexact(dtype):
            lost = np.isfinite(array) & ~np.isfinite(result)  # rounding is expected, overflow is not
        else:
            lost = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    if lost.any():
        index = [int(position) for position in np.unravel_index(lost.argmax(), array.shape)]
        raise OrtdiffError(f"it holds {array[*index]!s} at {index}, which {dtype.name} cannot")
    return result


def _is_inexact(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def _shaped(array: Array, declared: Declared) -> Array:
    wanted = declared.shape
    if wanted is None or declared.fits(array.shape):
        return array
    if array.size == 1 and declared.fits((1,) * len(wanted)) and (array.ndim == 0 or not wanted):
        return array.reshape((1,) * len(wanted))
    if array.shape[-1:] == (0,):  # nested lists cannot show the dimensions after an empty one
        rest = [size for size in wanted[array.ndim :] if isinstance(size, int)]
        if declared.fits((*array.shape, *rest)):
            return array.reshape(*array.shape, *rest)
    advice = ""
    if declared.fits((1, *array.shape)):
        advice = "; add a leading axis of 1"
    elif array.ndim == 4 and declared.fits(array.transpose(0, 3, 1, 2).shape):
        advice = "; it looks channels-last, so transpose it by (0, 3, 1, 2)"
    elif array.ndim == 1:
        advice = '; reshape it, or in JSON write {"dims": [...], "data": [...]}'
    raise OrtdiffError(f"its shape is {shape_text(array.shape)}{advice}")
