"""How alike two outputs are, as their users mean it."""

import math
import re

import numpy as np

from ortdiff.model.graph import Array
from ortdiff.model.halves import from_half
from ortdiff.results import Measures

FRAME = 1024  # samples
_QUIETEST = 1e-4  # of the loudest bin: 80 dB below it, nothing is heard
_CACHE = re.compile(r"present|past_key|(^|[._/])(key|value|kv)_cache")
_AUDIO = re.compile(r"audio|wav|speech", re.IGNORECASE)
_ROWS_AT_ONCE = 1 << 17  # elements, which stay in the cache


def is_cache(name: str) -> bool:
    return bool(_CACHE.search(name))


def is_logits(name: str, value: Array) -> bool:
    return "logit" in name.lower() and has_rows(value)


def has_rows(value: Array) -> bool:
    return value.dtype.kind == "f" and value.shape[-1:] > (1,)


def is_audio(name: str, value: Array) -> bool:
    """By its name, or as a few long rows that swing around zero within ±1."""
    if value.dtype.kind != "f" or value.shape[-1:] < (FRAME,) or not value.size:
        return False
    if _AUDIO.search(name):
        return True
    if value.shape[-1] < 4 * FRAME or value.size > 8 * value.shape[-1] or "logit" in name.lower():
        return False
    return bool(-1.1 < value.min() < 0 < value.max() < 1.1)


def measures_of(actual: Array, reference: Array, *, logits: bool, audio: bool) -> tuple[Measures, float]:
    """With the relative error in the L2 norm. Both leave out the offset of each row of logits, which means nothing."""
    if reference.dtype.kind not in "biuf" or not reference.size:
        return Measures(), float(not np.array_equal(actual, reference))
    width = reference.shape[-1] if reference.ndim else 1
    got, wanted = actual.reshape(-1, width), reference.reshape(-1, width)
    step = max(1, _ROWS_AT_ONCE // width)
    sums = sum(_sums(got[at : at + step], wanted[at : at + step], logits) for at in range(0, len(got), step))
    product, own, other, error, matches, divergence = np.asarray(sums).tolist()
    cosine = product / math.sqrt(own * other) if own and other else float(own == other)
    measures = Measures(min(cosine, 1.0), spectral_db=_spectral_distance(got, wanted) if audio else None)
    if logits:
        measures.top1, measures.kl = matches / len(got), max(divergence / len(got), 0.0)
    return measures, math.sqrt(error / other) if other else float(error > 0)


def _sums(actual: Array, reference: Array, logits: bool) -> Array:
    got, wanted = from_half(actual).astype(np.float64), reference.astype(np.float64)
    counts = np.isfinite(got) & np.isfinite(wanted) & (wanted > -1e9)  # masked entries would drown the rest
    matches = divergence = 0.0
    among = bool(counts.all()) or counts  # a sum under a mask is ten times slower
    if logits:
        matches = float(np.count_nonzero(got.argmax(1) == wanted.argmax(1)))
        own, other = _log_softmax(got), _log_softmax(wanted)
        divergence = (np.exp(other) * (other - own)).sum(where=among)
        got, wanted = (x - x.sum(1, keepdims=True, where=among) / counts.sum(1, keepdims=True) for x in (got, wanted))
    if among is not True:
        got, wanted = np.where(counts, got, 0), np.where(counts, wanted, 0)
    error = got - wanted
    return np.array(
        [np.vdot(got, wanted), np.vdot(got, got), np.vdot(wanted, wanted), np.vdot(error, error), matches, divergence]
    )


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
