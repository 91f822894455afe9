"""What a recipe draws one node with: its choices, operands and attributes.

A recipe is a function that returns the node's inputs. ONNX's schemas supply the opsets, the types, which attributes an
opset has, and whether an argument is an attribute or an input there.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx

from ortdiff.hunt import values
from ortdiff.hunt.choices import Choices, T
from ortdiff.model.graph import Array

MICROSOFT = "com.microsoft"
MAX_ELEMENTS = 1 << 21
MAX_PRODUCTS = 1 << 24  # a software adapter takes a tenth of a second for them
FLOATS = ("float32", "float16")
TYPES = (*FLOATS, "int32", "uint32", "int64", "uint8", "int8", "bool")  # those that a WebGPU provider has kernels for


class Unsuitable(Exception):
    """These choices make no graph that is valid, finite and quick."""


@dataclass(frozen=True, eq=False)
class Operand:
    name: str
    value: Array
    is_constant: bool
    is_data: bool = False  # as against shapes, indices and packed weights, which no neighbour may compute


Inputs: TypeAlias = Sequence[Operand | None]


@dataclass(frozen=True)
class Recipe:
    name: str
    ops: tuple[str, ...]
    domain: str
    inputs: Callable[["Draw"], Inputs]
    weight: int  # how often it is drawn, by how much there is to vary


def recipe(ops: str, weight: int = 1, domain: str = "") -> Callable[[Callable[["Draw"], Inputs]], Recipe]:
    return lambda function: Recipe(function.__name__, tuple(ops.split()), domain, function, weight)


@dataclass
class Draw:
    op: str
    opset: int
    schema: onnx.defs.OpSchema | None  # ONNX has none for ONNX Runtime's own ops
    choices: Choices
    has_float16: bool
    seed: int
    styles: Sequence[str] = values.STYLES
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: list[bool] = field(default_factory=lambda: [True])  # which of them the node has
    _has_fed: bool = False

    def __post_init__(self) -> None:
        self.pick, self.flag = self.choices.pick, self.choices.flag
        self.amount, self.size = self.choices.amount, self.choices.size

    def type(self, name: str = "type", among: Sequence[str] = TYPES, position: int = 0) -> np.dtype[Any]:
        """One that the input at `position` may have. The first call under a name decides."""
        allowed: Sequence[str] = FLOATS
        if self.schema:
            stated = self.schema.inputs[position].types
            allowed = [
                kind for kind in among if f"tensor({kind.removesuffix('32') if kind in FLOATS else kind})" in stated
            ]
        options = [kind for kind in allowed if self.has_float16 or kind != "float16"]
        return np.dtype(self.pick(name, options + [kind for kind in options if kind in ("float16", "int32")] * 3, 0.35))

    def shape(self, lowest: int = 0, highest: int = 5, plain: int = 2, *, may_be_empty: bool = True) -> list[int]:
        """Its axes are named from the last, so that they stay what they are when the rank shrinks."""
        rank = self.amount("rank", (max(plain, lowest), *range(lowest, highest + 1)), 0.8)
        return [self.size(f"size[{axis}]", low=int(not may_be_empty)) for axis in range(-1, -1 - rank, -1)][::-1]

    def broadcast(self, name: str, shape: Sequence[int], odds: float = 0.5) -> list[int]:
        """A shape that broadcasts to `shape`."""
        how = self.pick(
            f"shape of {name}", ("whole", "scalar", "one element", "lower rank", "broadcast", "broadcast"), odds
        )
        if how in ("scalar", "one element"):
            return [1] if how == "one element" and shape else []
        if how == "whole":
            return list(shape)
        if how == "lower rank":
            return list(shape[self.amount(f"axes that {name} lacks", (1, 2, 3)) :])
        kept = self.amount(f"broadcast axes of {name}", (1, *range(2, 2 ** len(shape))), 0.9)
        return [1 if kept >> place & 1 else size for place, size in enumerate(shape[::-1])][::-1]

    def axis(self, rank: int, plain: int = -1, name: str = "axis") -> int:
        """It is counted from the end only where the opset allows that."""
        axis = self.amount(name, (plain % rank, *range(rank)), 0.7)
        return axis - rank if self.opset >= 11 and self.flag("negative axis", 0.3) else axis

    def axes(self, rank: int) -> list[int]:
        """Some of them, at least one."""
        mask = self.amount("axes", (1, *range(2, 2**rank)), 0.8)
        axes = [axis for axis in range(rank) if mask >> (rank - 1 - axis) & 1]
        axes = axes[::-1] if axes[1:] and self.flag("unsorted axes", 0.2) else axes
        return [axis - rank for axis in axes] if self.opset >= 11 and self.flag("negative axis", 0.3) else axes

    def each(self, name: str, options: Sequence[T], count: int, odds: float = 0.5) -> list[T]:
        """One for each axis, and mostly the same."""
        first = self.pick(name, options, odds)
        return [first, *(self.pick(f"{name}[{axis}]", (first, *options), 0.25) for axis in range(1, count))]

    def has(self, attribute: str) -> bool:
        return not self.schema or attribute in self.schema.attributes

    def takes(self, input: str) -> bool:
        return not self.schema or any(each.name == input for each in self.schema.inputs)

    def attribute(self, name: str, options: Sequence[T], odds: float = 0.4) -> T:
        """The first option is the op's default, which the node leaves out."""
        value = self.pick(name, options, odds) if self.has(name) else options[0]
        if value != options[0]:
            self.attributes[name] = value
        return value

    def switch(self, name: str, odds: float = 0.4) -> bool:
        return bool(self.attribute(name, (0, 1), odds))

    def argument(self, name: str, value: Any, dtype: Any = np.int64) -> Operand | None:
        """An attribute or an input, whichever it is in this opset."""
        if self.schema and name in self.schema.attributes:
            self.attributes[name] = value
            return None
        return self.given(name, np.array(value, dtype))

    def data(
        self, name: str, shape: Sequence[int], domain: values.Domain | None = None, dtype: np.dtype[Any] | None = None
    ) -> Operand:
        """Numbers of any style. The first operand is always fed, or the runtime would fold the node away."""
        dtype = dtype or self.type()
        styles = self.styles if dtype.kind == "f" else values.WHOLE_STYLES
        style = self.pick("values", styles, 0.45) if dtype.kind != "b" else ""
        is_constant = self._has_fed and self.flag(f"constant {name}", 0.3)
        self._has_fed = True
        return Operand(name, self._numbers(name, style, shape, dtype, domain), is_constant, is_data=True)

    def weight(
        self, name: str, shape: Sequence[int], domain: values.Domain | None = None, dtype: np.dtype[Any] | None = None
    ) -> Operand:
        return self.given(name, self._numbers(name, "normal", shape, dtype or self.type(), domain))

    def optional(
        self, name: str, shape: Sequence[int], domain: values.Domain | None = None, dtype: np.dtype[Any] | None = None
    ) -> Operand | None:
        return self.weight(name, shape, domain, dtype) if self.flag(name) else None

    def given(self, name: str, value: Any, *, is_constant: bool = True) -> Operand:
        other = f"fed {name}" if is_constant else f"constant {name}"
        is_constant = self._has_fed and is_constant != self.flag(other, 0.15)
        self._has_fed = True
        return Operand(name, np.array(value, order="C"), is_constant)

    def indices(self, name: str, shape: Sequence[int], length: int) -> Operand:
        """Along an axis of that length."""
        self.afford(math.prod(shape))
        low = -length if self.opset >= 11 and self.flag("negative indices", 0.3) else 0
        dtype = self.pick("type of indices", ("int64", "int32"), 0.3)
        return self.given(name, self.chance(name).integers(low, length, tuple(shape), dtype))

    def chance(self, name: str) -> np.random.Generator:
        """For what is not worth a choice. It stays the same while other choices change."""
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])

    def afford(self, elements: float, products: float = 0) -> None:
        self.require(elements <= MAX_ELEMENTS and products <= MAX_PRODUCTS)

    def require(self, condition: object) -> None:
        if not condition:
            raise Unsuitable

    def _numbers(
        self, name: str, style: str, shape: Sequence[int], dtype: np.dtype[Any], domain: values.Domain | None
    ) -> Array:
        self.afford(4 * math.prod(shape))
        drawn = values.numbers(style, tuple(shape), dtype, self.chance(name))
        return np.array(domain(drawn) if domain else drawn, order="C").astype(dtype)
