"""Nodes that add, what permitted kernels make of them, and the judge's answer.

`python -m tests.judge.calibration` prints the table of docs/method.md.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ortdiff.judge.observation import Observation
from ortdiff.judge.ruling import judge
from ortdiff.model.load import load_model
from ortdiff.observe.cpu import ModelCpu
from tests.models import model, node

DATA = ("zero-mean", "one-sided", "offset", "outlier", "constant")
SUMS = ("MatMul", "Conv", "ReduceSum", "ReduceMean", "CumSum", "Softmax")
ORDERS = ("sequential", "reversed", "pairwise", "tiles", "lanes", "float32")


class Trial:
    """One node with its inputs."""

    def __init__(self, op, *inputs, opset=18, **attributes):
        self.inputs = {f"in{position}": np.asarray(value) for position, value in enumerate(inputs)}
        loaded = load_model(model([node(op, " ".join(self.inputs), "y", **attributes)], self.inputs, opset=opset))
        (self.node,), self.cpu = loaded.graph.nodes, ModelCpu(loaded)
        (self.exact,) = self.cpu.evaluate(self.node, list(self.inputs.values()))

    def ruling(self, result):
        with np.errstate(all="ignore"):
            result = np.asarray(result).astype(self.inputs["in0"].dtype).reshape(self.exact.shape)
            return judge(Observation([self.node], ["y"], {**self.inputs, "y": result}, {"y": self.exact}), self.cpu)

    def rules(self, result):
        return [charge.finding.rule for charge in self.ruling(result).charges]

    def is_fault(self, result):
        return self.ruling(result).fault is not None


def data(kind, shape, dtype, seed):
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape)
    if kind == "outlier":
        values *= np.where(random.random(shape) < 0.004, 60, 1)
    made = {"one-sided": np.abs(values), "offset": 3 + values / 10, "constant": np.full(shape, random.uniform(1, 2))}
    return (made.get(kind, values) / 8).astype(dtype)


def add_up(terms, order, size):
    """Along the last axis, in the terms' type. `size` is that of a tile, or the number of lanes."""
    if order == "float32":
        return terms.sum(-1, np.float32)
    if order == "pairwise":
        while terms.shape[-1] > 1:
            terms = _padded(terms, 2)
            terms = terms[..., ::2] + terms[..., 1::2]
        return terms[..., 0]
    if order in ("tiles", "lanes"):
        tiles = _padded(terms, size).reshape(*terms.shape[:-1], -1, size)
        parts = add_up(tiles if order == "tiles" else tiles.swapaxes(-1, -2), "sequential", 0)
        return add_up(parts, "sequential" if order == "tiles" else "pairwise", 0)
    return np.cumsum(terms[..., :: -1 if order == "reversed" else 1], -1, terms.dtype)[..., -1]


def _padded(terms, size):
    return np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % size)])


@dataclass
class Sum:
    op: str
    length: int
    kind: str
    dtype: type
    seed: int = 0
    rows: int = 8  # a product has as many columns

    @cached_property
    def operands(self):
        x = data(
            self.kind,
            (self.rows if self.op in ("MatMul", "Conv") else self.rows**2, self.length),
            self.dtype,
            self.seed,
        )
        return x * self.dtype(8 if self.op == "Softmax" else 1), data(
            self.kind, (self.rows, self.length), self.dtype, self.seed + 1
        )

    @cached_property
    def trial(self):
        x, w = self.operands
        if self.op == "MatMul":
            return Trial("MatMul", x, w.T.copy())
        if self.op == "Conv":
            return Trial("Conv", *(value.reshape(self.rows, -1, 2, 2) for value in (x, w)))
        if self.op == "CumSum":
            return Trial("CumSum", x[: self.rows], np.int64(1))
        return Trial("Softmax", x) if self.op == "Softmax" else Trial(self.op, x, np.int64([1]))

    def computed(self, order="float32", size=16, kept=1.0):
        """By a kernel that adds in this order, and only the first `kept` share of the terms."""
        x, w = self.operands
        with np.errstate(all="ignore"):
            terms = x[:, None] * w if self.op in ("MatMul", "Conv") else x
            terms = np.exp(x - x.max(1, keepdims=True)) if self.op == "Softmax" else terms
            added = terms * (np.arange(self.length) < round(kept * self.length))
            if self.op == "CumSum":
                return self._scanned(added[: self.rows], order, size)
            total = add_up(added, order, size)
            if self.op == "Softmax":
                return terms / total[:, None]
            return total.astype(np.float32) / (self.length if self.op == "ReduceMean" else 1)

    def _scanned(self, terms, order, size):
        if order in ("sequential", "reversed", "float32"):
            return np.cumsum(terms, 1, np.float32 if order == "float32" else terms.dtype)
        if order == "pairwise":  # by doubling
            for step in 2 ** np.arange(int(np.ceil(np.log2(self.length)))):
                terms = terms + np.pad(terms[:, :-step], [(0, 0), (step, 0)])
            return terms
        within = np.cumsum(_padded(terms, size).reshape(len(terms), -1, size), -1, terms.dtype)
        before = np.pad(np.cumsum(within[:, :-1, -1], -1, terms.dtype), [(0, 0), (1, 0)])
        return (within + before[..., None]).reshape(len(terms), -1)[:, : self.length]


STEPS = [step * 10.0**power for power in range(-6, 1) for step in (1, 2, 5)]


def smallest_caught(trials, spoil):
    """The smallest of STEPS at which every trial is a fault."""
    place = bisect_left(STEPS, True, key=lambda error: all(t.is_fault(spoil(t.exact, error)) for t in trials))
    return STEPS[place] if place < len(STEPS) else None


def too_large(exact, error):
    return exact * (1 + error)


def one_too_large(exact, error):
    """The element of the median magnitude."""
    spoiled = exact.copy()
    spoiled.flat[np.argsort(np.abs(exact), None)[exact.size // 2]] *= 1 + error
    return spoiled


def _row(label, terms, make):
    cells = []
    for dtype in (np.float32, np.float16):
        trials = [make(dtype, seed) for seed in range(0, 10, 2)]
        errors = [smallest_caught(trials, spoil) for spoil in (too_large, one_too_large)]
        cells += ["none" if error is None else f"{100 * error:g}%" for error in errors]
    print(f"| {label} | {terms} | {' | '.join(cells)} |", flush=True)


def _table():
    def normal(dtype, seed, shape=(64, 64)):
        return data("zero-mean", shape, dtype, seed) * dtype(8)

    _row("Add, Mul, Div", "", lambda t, s: Trial("Div", normal(t, s), 3 + normal(t, s + 1) / t(4)))
    for op in ("Exp", "Tanh", "Erf"):
        _row(op, "", lambda t, s, op=op: Trial(op, normal(t, s)))
    _row(
        "LayerNormalization",
        "1,024",
        lambda t, s: Trial("LayerNormalization", normal(t, s, (8, 1024)), np.ones(1024, t)),
    )
    for op, kind in (("MatMul", "zero-mean"), ("ReduceMean", "one-sided"), ("Softmax", "zero-mean")):
        for length in (8, 128, 1024, 8192, 65536):
            _row(f"{op}, {kind}", f"{length:,}", lambda t, s, a=(op, length, kind): Sum(*a, t, s).trial)


if __name__ == "__main__":
    _table()
