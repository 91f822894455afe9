"""How alike two outputs are, as their users mean it."""

import math

import numpy as np

from ortdiff.judge.metrics import identical
from ortdiff.model.graph import Array
from ortdiff.model.halves import from_half
from ortdiff.results import Holds, Measures

FRAME = 1024  # samples
DISTRIBUTIONS: tuple[Holds, ...] = ("logits", "probabilities", "log-probabilities")
_QUIETEST = 1e-4  # of the loudest bin: 80 dB below it, nothing is heard
_ROWS_AT_ONCE = 1 << 17  # elements, which stay in the cache
_MASKED = -1e9  # entries from here down would drown the rest
_UNDERFLOW = 2.0**-24  # a probability of zero may have been anything below float16's smallest


def measures_for(holds: Holds, value: Array) -> tuple[str, ...]:
    """Those that mean something for it. A single number has no direction, and a class has no size."""
    if value.dtype.kind not in "biuf":
        return ()
    if holds == "classes":
        return ("top1",)
    own = ("top1", "kl") if holds in (*DISTRIBUTIONS, "scores") else ("spectral_db",) * (holds == "audio")
    return ("distance", *own, *["cosine"] * (value.size != 1))


def measures_of(actual: Array, reference: Array, holds: Holds) -> tuple[Measures, float]:
    """With the relative error in the L2 norm. Classes lie along the last axis."""
    if reference.dtype.kind not in "biuf" or not reference.size:
        return Measures(), float(not np.array_equal(actual, reference))
    values, distance = {"cosine": 1.0, "top1": 1.0, "kl": 0.0, "spectral_db": 0.0}, 0.0
    if not identical(actual, reference):
        width = 1 if holds == "classes" else np.atleast_1d(reference).shape[-1]
        got, wanted = actual.reshape(-1, width), reference.reshape(-1, width)
        step = max(1, _ROWS_AT_ONCE // width)
        sums = sum(_sums(got[at : at + step], wanted[at : at + step], holds) for at in range(0, len(got), step))
        product, own, other, error, matches, divergence = np.asarray(sums).tolist()
        values = {
            "cosine": min(product / math.sqrt(own * other), 1.0) if own and other else float(own == other),
            "top1": matches / len(got),
            "kl": max(divergence / len(got), 0.0),
            "spectral_db": _spectral_distance(got, wanted) if holds == "audio" else 0.0,
        }
        distance = math.sqrt(error / other) if other else float(error > 0)
    return Measures(**{name: values[name] for name in measures_for(holds, reference) if name in values}), distance


def _sums(actual: Array, reference: Array, holds: Holds) -> Array:
    got, wanted = from_half(actual).astype(np.float64), reference.astype(np.float64)
    counts = np.isfinite(got) & np.isfinite(wanted) & (wanted > _MASKED)
    among = bool(counts.all()) or counts  # a sum under a mask is ten times slower
    matches = divergence = 0.0
    if holds == "classes":
        matches = float(np.count_nonzero(actual == reference))
    elif holds in (*DISTRIBUTIONS, "scores"):
        matches = float(np.count_nonzero(_top(got) == _top(wanted)))
        divergence = _divergence(got, wanted, holds).sum(where=among)
    if holds == "logits":  # the offset of a row means nothing
        got, wanted = (x - x.sum(1, keepdims=True, where=among) / counts.sum(1, keepdims=True) for x in (got, wanted))
    if among is not True:
        got, wanted = np.where(counts, got, 0), np.where(counts, wanted, 0)
    error = got - wanted
    return np.array(
        [np.vdot(got, wanted), np.vdot(got, got), np.vdot(wanted, wanted), np.vdot(error, error), matches, divergence]
    )


def _top(rows: Array) -> Array:
    """A single score chooses between yes and no."""
    return np.asarray(rows.argmax(1) if rows.shape[1] > 1 else rows > 0.5)


def _divergence(got: Array, wanted: Array, holds: Holds) -> Array:
    """Its terms p·log(p/q) − p + q. The last two cancel in a distribution, and tell of a row that is none."""
    if holds == "scores":
        return np.asarray(_divergence(got, wanted, "probabilities") + _divergence(1 - got, 1 - wanted, "probabilities"))
    if holds == "probabilities":
        ratio = wanted / np.where(got > 0, got, np.minimum(wanted, _UNDERFLOW))
        return np.asarray(np.where(wanted > 0, wanted * np.log(ratio), 0) - wanted + np.abs(got))
    if holds == "logits":
        got, wanted = _log_softmax(got), _log_softmax(wanted)
        return np.asarray(np.exp(wanted) * (wanted - got))
    return np.asarray(np.exp(wanted) * (wanted - got - 1) + np.exp(got))


def _log_softmax(rows: Array) -> Array:
    below = rows - rows.max(1, keepdims=True)
    return np.asarray(below - np.log(np.exp(below).sum(1, keepdims=True)))


def _spectral_distance(actual: Array, reference: Array) -> float:
    """The root mean square of the difference in decibels, over every bin of half-overlapping Hann frames."""

    def spectrum(rows: Array) -> Array:
        frames = np.lib.stride_tricks.sliding_window_view(rows.astype(np.float32), FRAME, -1)[:, :: FRAME // 2]
        return np.asarray(np.abs(np.fft.rfft(frames * np.hanning(FRAME).astype(np.float32))))

    got, wanted = spectrum(actual), spectrum(reference)
    quietest = _QUIETEST * float(wanted.max()) or 1e-30
    return float(np.sqrt(np.mean(np.square(20 * np.log10(np.maximum(got, quietest) / np.maximum(wanted, quietest))))))
