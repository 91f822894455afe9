"""The geometry of a convolution or pool."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import END, Edit, dtype_of, fixed_shape, require

POOLS = ("MaxPool", "AveragePool")
MAX_TAPS = 64  # places in a kernel that is spelled out


class Window:
    def __init__(self, edit: Edit) -> None:
        self._edit = edit
        self.kernel: list[int] = list(edit.setting("kernel_shape") or fixed_shape(edit.input(1))[2:])
        self.rank = rank = len(self.kernel)
        self.strides: list[int] = list(edit.setting("strides", [1] * rank))
        self.dilations: list[int] = list(edit.setting("dilations", [1] * rank))
        self.auto_pad: str = edit.setting("auto_pad", "NOTSET")
        self.pads: list[int] = list(edit.setting("pads", [0] * 2 * rank))
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]
        self.axes = list(range(2, 2 + rank))

    def padding(self) -> tuple[ir.Value, ir.Value, ir.Value]:
        """For each axis: before, after, and what `ceil_mode` adds beyond that."""
        edit, sizes = self._edit, self._edit.sizes(self._edit.input(), self.axes)
        before, after = edit.value(self.pads[: self.rank]), edit.value(self.pads[self.rank :])
        if self.auto_pad.startswith("SAME"):
            last_start = edit("Mul", edit("Div", edit("Sub", sizes, 1), self.strides), self.strides)
            total = self._positive(edit("Sub", edit("Add", last_start, self.spans), sizes))
            half = edit("Div", total, 2)
            before, after = (half, edit("Sub", total, half))[:: 1 if self.auto_pad == "SAME_UPPER" else -1]
        elif edit.setting("ceil_mode"):
            inside = edit("Add", sizes, before)
            room = edit("Sub", edit("Add", inside, after), self.spans)
            steps = edit("Div", edit("Add", room, [stride - 1 for stride in self.strides]), self.strides)
            start = edit("Mul", steps, self.strides)
            start = edit("Where", edit("Less", start, inside), start, edit("Sub", start, self.strides))
            return before, after, edit("Sub", start, room)  # negative where a window would start in the padding
        return before, after, edit.value([0] * self.rank)

    def pad(self, data: ir.Value, before: ir.Value, after: ir.Value, filler: float | ir.Value = 0.0) -> ir.Value:
        edit = self._edit
        return edit("Pad", data, pads=edit.vector([0, 0], before, [0, 0], after), constant_value=filler)

    def pooled(self, compute: Callable[[ir.Value], ir.Value]) -> list[ir.Value]:
        """Of the padded input. For an AveragePool, also of ones at the places that count, to divide by."""
        edit, data, op = self._edit, self._edit.input(), self._edit.node.op_type
        require(dtype_of(data).is_floating_point())
        require(not any(output.uses() or output.is_graph_output() for output in edit.node.outputs[1:]))
        before, after, extra = self.padding()
        filler = float(np.finfo(dtype_of(data).numpy()).min) if op == "MaxPool" else 0.0
        result = compute(self.pad(data, before, edit("Add", after, extra), filler))
        if op != "AveragePool":
            return [result]
        ones = edit("Expand", edit.value(1.0, data), edit.vector([1, 1], edit.sizes(data, self.axes)))
        counted = self.pad(ones, before, after, float(edit.setting("count_include_pad", 0)))
        return [result, compute(self.pad(counted, edit.value([0] * self.rank), extra))]

    def with_bias(self, result: ir.Value) -> ir.Value:
        edit, bias = self._edit, self._edit.optional(2)
        return result if bias is None else edit("Add", result, edit("Reshape", bias, [-1] + [1] * self.rank))

    def taps(self, padded: ir.Value) -> Iterator[tuple[Sequence[int], ir.Value]]:
        """For each place in the kernel, the samples that it meets."""
        for place in itertools.product(*map(range, self.kernel)):
            starts = [index * gap for index, gap in zip(place, self.dilations, strict=True)]
            ends = [start + 1 - span or END for start, span in zip(starts, self.spans, strict=True)]
            yield place, self._edit("Slice", padded, starts=starts, ends=ends, axes=self.axes, steps=self.strides)

    def _positive(self, value: ir.Value) -> ir.Value:
        return self._edit("Where", self._edit("Less", value, 0), 0, value)
