"""Pad a Conv's channels to a multiple of four, which takes another path through a runtime.

Domain: a Conv of one group, with weights of a fixed shape, on any values.
"""

from ortdiff.repair.edit import Edit, fixed_shape, require
from ortdiff.repair.rewrites import rewrite

_VECTOR = 4  # channels that a shader reads at once


@rewrite("padded-channels", "pads its channels to a multiple of four", cost=10)
def padded_channels(edit: Edit) -> None:
    edit.expect("Conv")
    outputs, inputs, *kernel = fixed_shape(edit.input(1))
    more_outputs, more_inputs, none = -outputs % _VECTOR, -inputs % _VECTOR, [0] * len(kernel)
    require(edit.setting("group", 1) == 1 and (more_outputs or more_inputs))
    data = edit("Pad", edit.input(), pads=[0, 0, *none, 0, more_inputs, *none]) if more_inputs else edit.input()
    weights = edit("Pad", edit.input(1), pads=[0, 0, *none, more_outputs, more_inputs, *none])
    bias = [edit("Pad", value, pads=[0, more_outputs]) for value in edit.node.inputs[2:] if value]
    result = edit.again(data, weights, *bias)
    edit.finish(edit("Slice", result, starts=[0], ends=[outputs], axes=[1]) if more_outputs else result)
