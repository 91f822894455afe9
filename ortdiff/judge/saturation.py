"""x86 CPUs without VNNI multiply uint8 by int8 in pairs, and each pair's sum saturates at 16 bits (VPMADDUBSW)."""

import numpy as np

from ortdiff.model.graph import Array, Node
from ortdiff.model.quantised import plain_op

_ROWS, _COLUMNS = 16, 256  # that are sampled
_LOWEST, _HIGHEST = -(2**15), 2**15 - 1


def saturation_error(node: Node, levels: Array, zero: int, weights: Array) -> float:
    """Relative, in the L2 norm, of a product of the uint8 `levels` and the int8 `weights`."""
    if not levels.size or not weights.size or weights.ndim < 2:
        return 0.0
    rows, matrix = (_patches if plain_op(node) == "Conv" else _matrices)(node, levels, zero, weights)
    rows, matrix = rows.astype(np.int32), _some(matrix.T, _COLUMNS).T.astype(np.int32)
    if rows.shape[1] != len(matrix):
        return 0.0
    even, odd = matrix[0 : len(matrix) - 1 : 2], matrix[1::2]
    pairs, columns = np.nonzero(np.abs(even + odd) > 128)  # 255 × 128 still fits
    sums = rows[:, 2 * pairs] * even[pairs, columns] + rows[:, 2 * pairs + 1] * odd[pairs, columns]
    if not (cut := sums - sums.clip(_LOWEST, _HIGHEST)).any():
        return 0.0
    lost = [np.bincount(columns, row) for row in cut]
    exact = (rows - zero).astype(np.float32) @ matrix.astype(np.float32)
    return float(np.linalg.norm(lost)) / max(float(np.linalg.norm(exact)), 1.0)


def _matrices(node: Node, levels: Array, zero: int, weights: Array) -> tuple[Array, Array]:
    levels = levels.T if node.attributes.get("transA") else levels
    weights = weights.T if node.attributes.get("transB") else weights
    if weights.ndim > 2 and plain_op(node) == "MatMul":
        levels = levels[(0,) * (levels.ndim - 2)]
    return _some(levels.reshape(-1, levels.shape[-1]), _ROWS), weights[(0,) * (weights.ndim - 2)]


def _patches(node: Node, levels: Array, zero: int, weights: Array) -> tuple[Array, Array]:
    """Of the first image and group, with the channels innermost. A depthwise Conv has a kernel that is exact."""
    groups, (channels, *kernel) = node.attributes.get("group", 1), weights.shape[1:]
    if groups > 1 and channels == 1 and len(weights) == groups:
        return np.zeros((0, 0)), np.zeros((0, 0))
    image = np.moveaxis(levels[0, :channels], 0, -1)
    image = np.pad(
        image, [*((0, max(0, k - n)) for k, n in zip(kernel, image.shape, strict=False)), (0, 0)], constant_values=zero
    )
    windows = np.lib.stride_tricks.sliding_window_view(image, (*kernel, channels))
    corners = windows.shape[: image.ndim]
    chosen = windows[np.unravel_index(_some(np.arange(np.prod(corners)), _ROWS), corners)]
    filters = np.moveaxis(weights[: len(weights) // groups], 1, -1)
    return chosen.reshape(len(chosen), -1), filters.reshape(len(filters), -1).T


def _some(rows: Array, count: int) -> Array:
    return rows if len(rows) <= count else rows[np.linspace(0, len(rows) - 1, count).astype(int)]
