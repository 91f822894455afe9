"""Make a reproducer fit to publish: random values in place of the user's, and small sizes, while the defect stays."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from ortdiff.judge.tolerance import is_whole
from ortdiff.minimise import least
from ortdiff.model.graph import Array, Node
from ortdiff.search.trial import Reproduction, Specimen, Trials

Place = tuple[str, int]  # a tensor and one of its axes

MAX_RUNS = 40
_TRIED_ALONE = 6  # tensors, the largest first, if they cannot all be random
_PARAMETER = 4  # elements of a constant that is an exponent, a scale or an axis, and no weight; twice that for pads
_LOOKUPS = ("Gather", "GatherElements")


def reduced(found: Reproduction, trials: Trials) -> Reproduction:
    """Two models whose weights must correspond stay as they are."""
    if found.specimen.original:
        return found
    reducer = _Reducer(found, trials)
    reducer.randomise()
    reducer.shrink_sizes()
    return reducer.best


def own_values(specimen: Specimen) -> list[str]:
    """The inputs and weights that hold the user's values, the largest first."""
    constants = specimen.piece.constants
    weights = {name: array for name, array in constants.items() if not _is_parameter(array)}
    sizes = {name: array.size for tensors in (*specimen.runs, weights) for name, array in tensors.items() if array.size}
    return sorted((name for name in sizes if name not in specimen.random), key=lambda name: -sizes[name])


class _Reducer:
    def __init__(self, found: Reproduction, trials: Trials) -> None:
        self.best, self._trials, self._error = found, trials, found.error
        self._last_run = trials.count + MAX_RUNS

    def randomise(self) -> None:
        names = [name for name in own_values(self.best.specimen) if _can_be_random(self.best.specimen, name)]
        if names and not self._keeps(_randomised(self.best.specimen, names), is_resized=False) and len(names) > 1:
            for name in names[:_TRIED_ALONE]:
                self._keeps(_randomised(self.best.specimen, [name]), is_resized=False)

    def shrink_sizes(self) -> None:
        """Axes of one size are taken for one dimension. If they are not, those of a few tensors are tried alone."""
        for size in sorted(_free_sizes(self.best.specimen), reverse=True):
            if not self._shrink(size, None):
                for place in _places(self.best.specimen, size)[:_TRIED_ALONE]:
                    self._shrink(size, place)

    def _shrink(self, size: int, only: Place | None) -> bool:
        start, ladder, before = self.best.specimen, _smaller(size), self.best
        least(-1, len(ladder), lambda rung: self._keeps(_resized(start, size, ladder[rung], only), is_resized=True))
        return self.best is not before

    def _keeps(self, specimen: Specimen, is_resized: bool) -> bool:
        if self._trials.count >= self._last_run:
            return False
        found = self._trials.again(specimen, replace(self.best, error=self._error), is_resized=is_resized)
        self.best = found or self.best
        return found is not None


def _is_parameter(array: Array) -> bool:
    return array.size <= _PARAMETER * (2 if array.dtype == np.int64 else 1)


def _arrays(specimen: Specimen) -> list[tuple[str, Array]]:
    return [item for tensors in (*specimen.runs, specimen.piece.constants) for item in tensors.items()]


def _is_looked_up(specimen: Specimen, name: str) -> bool:
    return any(node.op in _LOOKUPS and node.inputs[1] == name for node in specimen.nodes)


def _can_be_random(specimen: Specimen, name: str) -> bool:
    """Other integers are shapes, lengths and masks, which must fit together."""
    arrays = [array for own, array in _arrays(specimen) if own == name]
    is_data = arrays[0].dtype.kind == "f" or arrays[0].dtype.name in ("int8", "uint8") or _is_looked_up(specimen, name)
    return is_data and all(np.isfinite(array).all() for array in arrays) and any(array.size > 1 for array in arrays)


def _changed(specimen: Specimen, change: Callable[[str, Array, int], Array]) -> Specimen:
    """`change` gets each input and weight, with the number of its run."""
    constants = {name: change(name, array, 0) for name, array in specimen.piece.constants.items()}
    runs = [
        {name: change(name, array, run) for name, array in feeds.items()} for run, feeds in enumerate(specimen.runs)
    ]
    return replace(specimen, model=replace(specimen.model, constants=specimen.model.constants | constants), runs=runs)


def _randomised(specimen: Specimen, names: Sequence[str]) -> Specimen:
    def change(name: str, array: Array, run: int) -> Array:
        random = np.random.default_rng([run, zlib.crc32(name.encode(errors="replace"))])
        return _random_like(array, random) if name in names and array.size else array

    return replace(_changed(specimen, change), random=specimen.random.union(names))


def _random_like(array: Array, random: np.random.Generator) -> Array:
    """With about the same mean, spread and range. The extremes come first, where they outlast shrinking."""
    if array.dtype.kind != "f":
        return np.asarray(random.integers(array.min(), array.max(), array.shape, array.dtype, endpoint=True))
    figures = array.mean(dtype=np.float64), array.std(dtype=np.float64), array.min(), array.max()
    largest = float(np.finfo(array.dtype).max)
    mean, spread, low, high = (min(max(float(f"{float(figure):.4g}"), -largest), largest) for figure in figures)
    values = random.standard_normal(array.shape, np.float32) * spread + mean
    if array.size > 2 * _PARAMETER:
        values.flat[:2] = high, low
    values = np.round(values) if is_whole(array) else values
    return np.asarray(np.clip(values, low, high), array.dtype)


def _free_sizes(specimen: Specimen) -> set[int]:
    """A contributed op's weights are packed in ways that its attributes fix, and it may not check them."""
    constants, packed = specimen.piece.constants, _packed(specimen.nodes)
    fixed = {size for name in packed & constants.keys() for size in constants[name].shape}
    fixed |= {node.attributes["K"] for node in specimen.nodes if node.op == "MatMulNBits"}
    sizes = {size for _, array in _arrays(specimen) for size in array.shape} - fixed
    return sizes | {n.attributes["N"] for n in specimen.nodes if n.op == "MatMulNBits"}


def _packed(nodes: Iterable[Node]) -> set[str]:
    return {name for node in nodes if node.domain for name in node.inputs[1:]}


def _places(specimen: Specimen, size: int) -> list[Place]:
    """The tensors and axes of that size, if there are several."""
    arrays = [(name, array) for name, array in _arrays(specimen) if name not in _packed(specimen.nodes)]
    places = {(name, axis): None for name, array in arrays for axis, own in enumerate(array.shape) if own == size}
    return list(places) if len(places) > 1 else []


def _smaller(size: int) -> list[int]:
    """Each about twice the one before. They keep the size's remainder, by which kernels choose their vectors."""
    ladder = {2**power + size % min(2**power, 8) for power in range(size.bit_length())}
    return sorted(smaller for smaller in ladder if smaller < size)


def _resized(specimen: Specimen, old: int, new: int, only: Place | None) -> Specimen:
    is_everywhere, constants = only is None, specimen.piece.constants
    narrowed = [n for n in specimen.nodes if n.op == "MatMulNBits" and n.attributes["N"] == old and is_everywhere]
    by_column = {name for node in narrowed for name in node.inputs[1:4] + node.inputs[5:]}
    packed = _packed(specimen.nodes) & constants.keys()

    def change(name: str, array: Array, run: int) -> Array:
        if name in by_column:
            return array[: len(array) // old * new].copy()
        if name in packed:
            return array
        if _is_looked_up(specimen, name) and array.size and array.max() < old:
            array = array % new
        elif array.dtype == np.int64 and array.ndim < 2 and _is_parameter(array) and is_everywhere:  # a shape
            return np.where(array == old, new, array)
        kept = tuple(
            slice(new if size == old and only in (None, (name, axis)) else None)
            for axis, size in enumerate(array.shape)
        )
        return np.array(array[kept], order="C")

    resized = _changed(specimen, change)
    outer = {name for node in specimen.nodes for name in (*node.reads, *node.writes)}
    declared = {name: info for name, info in specimen.model.declared.items() if name not in outer}
    nodes = [_with_columns(node, new) if node in narrowed else node for node in specimen.nodes]
    return replace(resized, model=replace(resized.model, declared=declared), nodes=nodes)


def _with_columns(node: Node, columns: int) -> Node:
    attributes = (
        helper.make_attribute("N", columns) if proto.name == "N" else proto for proto in node.attribute_protos
    )
    return replace(node, attribute_protos=tuple(attributes))
