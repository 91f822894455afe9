"""How a stretch of a second model differs from the first model's: in a constant, an attribute or its ops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ortdiff.evidence import ChangedAttribute, ChangedConstant, ChangedOps
from ortdiff.judge import ops
from ortdiff.judge.observation import where
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, Precision
from ortdiff.model.graph import Array, Node
from ortdiff.model.quantised import plain_op

Change = ChangedConstant | ChangedAttribute | ChangedOps
_OF_TYPES = "to", "dtype", "stash_type"


@dataclass(frozen=True)
class Stretch:
    nodes: Sequence[Node]  # without casts, quantisers and arithmetic on shapes
    constants: Mapping[str, Array]  # that they read, dequantised
    steps: Mapping[str, float]  # of those that were quantised

    @property
    def outline(self) -> list[str]:
        """The same where a product has its bias inside, or behind it."""
        products = {name for node in self.nodes if plain_op(node) in ops.PRODUCTS for name in node.writes}
        kept = (
            n for n in self.nodes if not (products and n.op == "Add" and any(map(self.constants.__contains__, n.reads)))
        )
        return [plain_op(node).replace("Gemm", "MatMul") for node in kept]


def changes(first: Stretch, second: Stretch, precision: Precision) -> Iterator[tuple[Sequence[Node], Change]]:
    """With the first model's nodes that each concerns, the likeliest cause of a difference first."""
    other_ops = ChangedOps(*(tuple(node.op for node in stretch.nodes) for stretch in (second, first)))
    if first.outline != second.outline:
        yield first.nodes, other_ops
        return
    constants = list(changed_constants(first, second, precision))
    yield from (each for each in constants if not is_unavoidable(each[1]))
    for node, other in zip(first.nodes, second.nodes, strict=False):
        yield from (([node], change) for change in _attributes(node, other))
    yield from (each for each in constants if is_unavoidable(each[1]))
    if list(map(plain_op, first.nodes)) != list(map(plain_op, second.nodes)):
        yield first.nodes, other_ops


def changed_constants(
    first: Stretch, second: Stretch, precision: Precision
) -> Iterator[tuple[Sequence[Node], ChangedConstant]]:
    """Those of the first that no constant of the second equals, as far as its type allows. The outlines must agree."""
    for name, value in first.constants.items() if first.outline == second.outline else ():
        found = [
            _difference(name, value, form, precision, second.steps.get(own, 0.0))
            for own, other in second.constants.items()
            if other.size == value.size and (other.dtype.kind == "f") == (value.dtype.kind == "f")
            for form in (other, *[other.T] * (other.ndim == 2))
        ]
        if found and all(found):
            nearest = min(filter(None, found), key=_extent)
            yield [node for node in first.nodes if name in node.reads], nearest


def is_unavoidable(change: ChangedConstant) -> bool:
    """Float16 has no such number, as for a mask or an epsilon."""
    return change.how == "flushed" or (change.how == "clipped" and abs(float(change.expected)) > FLOAT16.largest)


def _extent(change: ChangedConstant) -> tuple[bool, int, float]:
    return not is_unavoidable(change), change.where.count, abs(float(change.got) - float(change.expected))


def _difference(name: str, value: Array, other: Array, precision: Precision, step: float) -> ChangedConstant | None:
    other = other.reshape(value.shape)
    if np.array_equal(value, other):
        return None
    wanted, got = value.astype(np.float32), other.astype(np.float32)
    eps = max(precision.eps, FLOAT32.eps) * (value.dtype.kind == "f")
    differs = np.asarray(~np.isclose(got, wanted, eps, step, equal_nan=True))
    if not differs.any():
        return None
    large = differs & (np.abs(wanted) >= FLOAT16.tiny if precision is FLOAT16 else True)
    large |= differs & (np.abs(got) >= FLOAT16.tiny)
    how: Literal["clipped", "flushed", "zeroed", "other"] = "other"
    if not large.any():
        how = "flushed"
    elif not got.any():
        how = "zeroed"
    elif precision is FLOAT16 and _is_clipped(np.abs(wanted[large]), np.abs(got[large]), float(np.abs(got).max())):
        how = "clipped"
    differs = large if large.any() else differs
    worst = int(np.where(differs, np.nan_to_num(np.abs(got - wanted), nan=np.inf), -1).argmax())
    return ChangedConstant(name, how, where(differs), other.flat[worst] + 0, value.flat[worst])


def _is_clipped(wanted: Array, got: Array, peak: float) -> bool:
    """Converters clip at 1e4 or at the end of float16."""
    return bool(peak >= 1e4 and (got == peak).all() and (wanted > peak).all())


def _attributes(node: Node, other: Node) -> Iterator[ChangedAttribute]:
    """One that only one of them sets may just spell out the default, so those come last."""
    if node.op != other.op:
        return
    names = sorted(
        {*node.attributes, *other.attributes}, key=lambda n: (n not in node.attributes or n not in other.attributes, n)
    )
    for name in names:
        expected, got = (None if name not in n.attributes else _text(n.attributes[name]) for n in (node, other))
        if got != expected and name not in _OF_TYPES:
            yield ChangedAttribute(name, got, expected)


def _text(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)[:80]
