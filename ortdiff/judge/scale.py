"""How large a tensor's values are, leaving aside the huge constants that mask attention scores."""

from dataclasses import dataclass

import numpy as np

from ortdiff.model.graph import Array

_SAMPLE = 1024
_SCATTER = np.arange(_SAMPLE, dtype=np.int64) * 2_654_435_761  # a prime stride lines up with no axis
_MASK_FROM = 5e3  # -1e4 is the mildest mask in use
_MASK_GAP = 64


@dataclass(frozen=True, slots=True)
class Scale:
    typical: float  # the median non-zero magnitude of a sample
    mask_from: float  # magnitudes from here on stand far apart from all the rest


def scale_of(tensor: Array) -> Scale:
    flat = tensor.reshape(-1)
    magnitudes = _magnitudes(flat if flat.size <= _SAMPLE else flat[_SCATTER % flat.size])
    if flat.size > _SAMPLE and (magnitudes.size < 16 or magnitudes[0] >= _MASK_FROM):
        everything = _magnitudes(flat[flat != 0])  # sparse or mostly masked: the sample may have missed the real values
        magnitudes = everything[:: max(1, everything.size // 2**16)]
    if not magnitudes.size:
        return Scale(0.0, np.inf)
    mask_from = 1e30
    if magnitudes[-1] >= _MASK_FROM:
        jumps = np.flatnonzero((magnitudes[1:] >= _MASK_FROM) & (magnitudes[1:] > _MASK_GAP * magnitudes[:-1]))
        if jumps.size:
            mask_from, magnitudes = float(magnitudes[jumps[0] + 1]) / 2, magnitudes[: jumps[0] + 1]
    return Scale(float(magnitudes[magnitudes.size // 2]), mask_from)


def _magnitudes(values: Array) -> Array:
    magnitudes = np.abs(values, dtype=np.float64)
    magnitudes.sort()
    return magnitudes[magnitudes.searchsorted(0, "right") : magnitudes.searchsorted(1e30)]
