"""Run a node at the rank and along the axis that runtimes are most often tested with.

Domain: windows over one axis, Resize below rank 4, the softmaxes, MatMul, reductions and Transpose, on any values.
"""

import onnx_ir as ir

from ortdiff.repair.draft import Unfit
from ortdiff.repair.edit import Edit, contents, rank_of, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.windows import POOLS, Window

SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}


@rewrite("other-rank", "runs at another rank", cost=9)
def other_rank(edit: Edit) -> None:
    op = edit.node.op_type
    if op in ("Conv", "ConvTranspose", *POOLS):
        _window_in_two_dimensions(edit)
    elif op == "Resize":
        _resize_as_image(edit)
    elif op in SOFTMAXES:
        _softmax_of_rows(edit)
    elif op == "MatMul":
        _product_of_matrices(edit)
    elif op.startswith("Reduce"):
        _reduce_rows(edit)
    elif op == "Transpose":
        _transpose_in_swaps(edit)
    else:
        raise Unfit


def _window_in_two_dimensions(edit: Edit) -> None:
    window = Window(edit)
    require(window.rank == 1 and not edit.setting("output_shape"))
    changes = {name: [neutral, *edit.setting(name)] for name, neutral in _NEUTRAL.items() if edit.setting(name)}
    changes |= {"kernel_shape": [1, *window.kernel], "strides": [1, *window.strides]}
    if window.auto_pad == "NOTSET":
        changes["pads"] = [0, window.pads[0], 0, window.pads[1]]
    tall = [edit("Unsqueeze", value, axes=[2]) for value in edit.node.inputs[:2]]
    edit.finish(edit("Squeeze", edit.again(*tall, *edit.node.inputs[2:], **changes), axes=[2]))


def _resize_as_image(edit: Edit) -> None:
    added = list(range(4 - rank_of(edit.input())))
    require(added and "axes" not in edit.node.attributes)
    require(edit.setting("coordinate_transformation_mode") != "tf_crop_and_resize")
    inputs: list[ir.Value | None] = [edit("Unsqueeze", edit.input(), axes=added), *edit.node.inputs[1:]]
    for position in range(1 if edit.draft.opset < 11 else 2, len(inputs)):
        value, fixed = inputs[position], contents(inputs[position])
        if value is not None and (fixed is None or fixed.size):
            ones = edit.value([1 if position == 3 else 1.0] * len(added), value)
            inputs[position] = edit.vector(ones, value)
    edit.finish(edit("Squeeze", edit.again(*inputs), axes=added))


def _softmax_of_rows(edit: Edit) -> None:
    data = edit.input()
    if edit.draft.opset < 13:  # it covers every axis from `axis` on
        rows = edit("Flatten", data, axis=edit.setting("axis", 1) % rank_of(data))
        edit.finish(edit.reshape(edit.again(rows, axis=1), edit("Shape", data)))
        return
    order = _swap(rank_of(data), edit.setting("axis", -1), -1)
    turned = edit("Transpose", data, perm=order)
    rows = edit.again(edit("Flatten", turned, axis=len(order) - 1), axis=1)
    edit.finish(edit("Transpose", edit.reshape(rows, edit("Shape", turned)), perm=order))


def _product_of_matrices(edit: Edit) -> None:
    left, right = edit.input(0), edit.input(1)
    ranks = rank_of(left), rank_of(right)
    if 1 in ranks:
        left = edit("Unsqueeze", left, axes=[0]) if ranks[0] == 1 else left
        right = edit("Unsqueeze", right, axes=[1]) if ranks[1] == 1 else right
        rank = max(2, *ranks)
        axes = [axis for axis, own in zip((rank - 2, rank - 1), ranks, strict=True) if own == 1]
        edit.finish(edit("Squeeze", edit.again(left, right), axes=axes))
        return
    require(ranks[0] > 2 == ranks[1])
    shape = edit.vector(edit.sizes(left, range(ranks[0] - 1)), edit.sizes(right, [1]))
    edit.finish(edit.reshape(edit.again(edit("Flatten", left, axis=ranks[0] - 1), right), shape))


def _reduce_rows(edit: Edit) -> None:
    data, rank = edit.input(), rank_of(edit.input())
    require(rank and not edit.setting("noop_with_empty_axes"))
    axes = sorted(axis % rank for axis in edit.setting("axes") or range(rank))
    others = [axis for axis in range(rank) if axis not in axes]
    rows = edit("Flatten", edit("Transpose", data, perm=others + axes), axis=len(others))
    result = edit.reshape(edit.again(rows, axes=[1], keepdims=1), edit.sizes(data, others))
    edit.finish(edit("Unsqueeze", result, axes=axes) if edit.setting("keepdims", 1) else result)


def _transpose_in_swaps(edit: Edit) -> None:
    """Each swap is of a tensor of rank 4; the Reshapes between them also keep the optimiser from joining them."""
    result, rank = edit.input(), rank_of(edit.input())
    wanted, order = edit.setting("perm") or range(rank)[::-1], list(range(rank))
    for place, axis in enumerate(wanted):
        if (found := order.index(axis)) == place:
            continue
        parts = order[:place], order[place:found], [axis], order[found + 1 :]
        four = edit.reshape(result, edit.vector(*(edit.size(edit.input(), part) for part in parts)))
        result = edit.again(four, perm=[0, 2, 1, 3])
        order.insert(place, order.pop(found))
    edit.finish(edit.reshape(result, edit.sizes(edit.input(), order)))


def _swap(rank: int, first: int, second: int) -> list[int]:
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return order
