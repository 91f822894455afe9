"""Pad with a Pad node, so that a convolution or pool has no `pads`, `auto_pad` or `ceil_mode` left to get wrong.

Domain: Conv, MaxPool without its indices and AveragePool, of floats, on any values.
"""

import onnx_ir as ir

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.windows import POOLS, Window


@rewrite("explicit-pads", "pads with a Pad node", cost=8)
def explicit_pads(edit: Edit) -> None:
    edit.expect("Conv", *POOLS)
    window = Window(edit)
    require(any(window.pads) or window.auto_pad != "NOTSET" or edit.setting("ceil_mode"))

    def unpadded(data: ir.Value) -> ir.Value:
        return edit.again(data, *edit.node.inputs[1:], pads=[0] * 2 * window.rank, auto_pad=None, ceil_mode=None)

    results = window.pooled(unpadded)
    edit.finish(edit("Div", *results) if len(results) > 1 else results[0])
