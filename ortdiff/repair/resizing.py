"""The geometry of a Resize or Upsample."""

from functools import reduce

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import INT64, Edit, contents, dtype_of, rank_of, require
from ortdiff.repair.schemas import is_op

_SIZES = 3  # the position of that input
_PLACES = 256 ** np.arange(4, dtype=np.int64)[:, None]


class Resizing:
    def __init__(self, edit: Edit) -> None:
        edit.expect("Resize", "Upsample")
        require(len(edit.node.inputs) > 1 and not edit.setting("antialias"))
        require(edit.setting("keep_aspect_ratio_policy", "stretch") == "stretch")
        self._edit, data = edit, edit.input()
        self.is_old = edit.draft.opset < 11 or edit.node.op_type == "Upsample"
        self.transform = "asymmetric" if self.is_old else edit.setting("coordinate_transformation_mode", "half_pixel")
        require(self.transform != "tf_crop_and_resize")
        sizes = contents(edit.optional(_SIZES))
        self.has_sizes = edit.optional(_SIZES) is not None and (sizes is None or bool(sizes.size))
        self._position = _SIZES if self.has_sizes else min(2, len(edit.node.inputs) - 1)
        self._target = edit.input(self._position)
        self.scales = None if self.has_sizes else contents(self._target)
        numbers = [number % rank_of(data) for number in edit.setting("axes", range(rank_of(data)))]
        # The axes that may change, each with its place among the scales or sizes.
        self.axes = {axis: place for place, axis in enumerate(numbers) if not self._keeps(axis, place)}

    def size(self, axis: int) -> ir.Value:
        """Of the result, as the CPU rounds it."""
        if self.has_sizes:
            return self._edit("Gather", self._target, self.axes[axis])
        return self._edit.sizes(self._ramp(axis, self._edit.value([1.0], self._target)), 2)

    def nearest(self) -> dict[int, ir.Value]:
        """The sample that each result reads, along each axis."""
        edit = self._edit
        rows = edit.value([1] if self.has_sizes else [1.0], self._target)
        if len(self.axes) > 1 and not self.has_sizes:  # a second row keeps the CPU from copying this axis alone
            rows = edit("Add", rows, edit.cast(self.changes_shape(), dtype_of(self._target)))
        return {axis: self._positions(axis, rows) for axis in self.axes}

    def changes_shape(self) -> ir.Value:
        """If it does not, the CPU copies the tensor, whatever the scales are."""
        edit = self._edit
        changes = (edit("Abs", edit("Sub", self.size(axis), edit.sizes(edit.input(), axis))) for axis in self.axes)
        return edit("Greater", reduce(lambda total, change: edit("Add", total, change), changes), 0)

    def _ramp(self, axis: int, rows: ir.Value) -> ir.Value:
        """The positions along an axis, resized as four bytes each: no WebGPU provider has a Resize of those."""
        edit = self._edit
        shifted = edit("Div", edit("Range", 0, edit.sizes(edit.input(), axis), 1), _PLACES)
        digits = edit.cast(edit("Mod", shifted, 256), ir.DataType.UINT8)
        kept = edit.value([len(_PLACES)] if self.has_sizes else [1.0], self._target)
        target = edit.vector(rows, kept, edit("Gather", self._target, [self.axes[axis]]))
        operands = [edit("Unsqueeze", digits, axes=[0]), *edit.node.inputs[1 : self._position], target]
        return edit.again(*operands, axes=None, mode="nearest", exclude_outside=None)

    def _positions(self, axis: int, rows: ir.Value) -> ir.Value:
        edit = self._edit
        digits = edit("Gather", edit.cast(self._ramp(axis, rows), INT64), 0)
        return edit("ReduceSum", edit("Mul", digits, _PLACES), axes=[0], keepdims=0)

    def _keeps(self, axis: int, place: int) -> bool:
        """Where the graph shows it; exporters take the batch and channels from the input's own shape."""
        data = self._edit.input()
        if (fixed := contents(self._target)) is not None:
            length = 1 if dtype_of(self._target) != INT64 else None if data.shape is None else data.shape[axis]
            return bool(length == fixed[place].item())
        node, path = self._target.producer(), []
        for op in ("Concat", "Slice", "Shape"):
            if node is None or not is_op(node, op) or node.inputs[0] is None:
                return False
            path.append(node)
            node = node.inputs[0].producer()
        settings = [contents(value) for value in path[1].inputs[1:]]
        if len(settings) not in (2, 3) or settings[0] is None or settings[1] is None:
            return False
        is_own = path[2].inputs[0] is data and not path[2].attributes
        return bool(is_own and settings[0].item() == 0 and axis == place < settings[1].item())
