"""Whether an application fed the tensor that it should have, and which slip of its preprocessing explains it if not."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ortdiff.evidence import Slip, Where, WrongForm, WrongInput
from ortdiff.model.graph import Array
from ortdiff.text import shape_text

# Errors are root mean squares, and are held to shares of how much the expected tensor varies.
# Scaling and normalising round a few times in float32, or once more to a narrower type.
ROUNDING_ULPS = 16
# A photograph varies by some 50 of its 255 levels, and two decoders or two filters for resizing disagree by about one
# once fine detail is averaged away. Sound is held to the same.
DECODING = 1 / 50
# What a slip leaves unexplained must be of that order, and the simplest slip counts that leaves about the least.
UNEXPLAINED, ABOUT = 5 * DECODING, 2.0
FEWEST_LEVELS = 16  # the steps between the few colours of a drawing are no levels
GRID = 8  # blocks along each side of a picture: a filter moves detail within a block, and a wrong crop across them
MOST_CHANNELS, MOST_AXES = 4, 4
# A scale and a shift explain any two values, and by chance nearly explain a few more.
FEWEST_FITTED, FEWEST_NEARLY_FITTED = 3, 8


def wrong_input(name: str, fed: Array, expected: Array, *, is_decoded: bool = False) -> WrongInput | None:
    """`is_decoded`: `expected` comes from a picture or a sound, which another library decodes a little differently."""
    if fed.shape != expected.shape:
        form = WrongForm("shape", shape_text(fed.shape), shape_text(expected.shape))
        is_rearranged = fed.size == expected.size and _is_signal(expected)
        slip = _slip(fed.reshape(expected.shape), expected, is_decoded) if is_rearranged else None
        return WrongInput(name, form=form, slip=slip or _cut(fed.squeeze(), expected.squeeze()))
    differs = _differing(fed, expected)
    if not differs.any():
        return None
    slip = _slip(fed, expected, is_decoded) if _is_signal(expected) else None
    if is_decoded and slip == Slip(is_coarse=bool(slip and slip.is_coarse)):
        return None
    first = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
    where = Where(int(differs.sum()), differs.size, first)
    return WrongInput(name, where, str(fed[first]), str(expected[first]), slip=None if slip == Slip() else slip)


def _is_signal(array: Array) -> bool:
    """Pixels and samples, and not tokens or flags."""
    return array.size > 1 and (array.dtype.kind == "f" or (array.dtype.kind in "iu" and array.ndim >= 3))


def _rounding(array: Array) -> float:
    own = 2 * float(np.finfo(array.dtype).eps) if array.dtype.kind == "f" else 0.0
    return max(ROUNDING_ULPS * float(np.finfo(np.float32).eps), own)


def _differing(fed: Array, expected: Array) -> Array:
    if expected.dtype.kind != "f":
        return np.asarray(fed != expected)
    peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    wide = fed.astype(np.float64), expected.astype(np.float64)
    return np.asarray(~np.isclose(*wide, rtol=0, atol=_rounding(expected) * peak, equal_nan=True))


def _cut(fed: Array, expected: Array) -> Slip | None:
    """One sequence lies within the other, as where special tokens are left out or a template is added."""
    if fed.ndim != 1 or expected.ndim != 1 or fed.dtype.kind not in "iu" or not min(fed.size, expected.size):
        return None
    short, long = sorted((fed, expected), key=len)
    starts = np.flatnonzero((np.lib.stride_tricks.sliding_window_view(long, len(short)) == short).all(axis=1))
    if not starts.size:
        return None
    sign, before = 1 if long is fed else -1, int(starts[0])
    return Slip(ends=(sign * before, sign * (len(long) - len(short) - before)))


def _slip(fed: Array, expected: Array, is_decoded: bool) -> Slip | None:
    """An empty one if nothing explains them better than that they are nearly alike."""
    if not (np.isfinite(fed).all() and np.isfinite(expected).all()):
        return None
    channel = _channel_axis(expected.shape)
    sides = _sides(expected.shape, channel)

    def simplest(is_coarse: bool) -> Slip | None:
        def rows(array: Array) -> Array:
            values = _blocks(array.astype(np.float64), sides if is_coarse else ())
            values = np.moveaxis(values, channel, 0) if channel else values[None]
            return values.reshape(len(values), -1)

        wanted = rows(expected)
        fits = [each for slip, undone in _arrangements(fed, sides) for each in _fits(slip, rows(undone), wanted)]
        least, noise = min(error for _, error in fits), _rounding(expected) * float(np.abs(wanted).max())
        if is_decoded or is_coarse:
            noise = max(DECODING * _spread(wanted), _level(expected, channel) if sides else 0.0)
        if least > max(UNEXPLAINED * _spread(wanted) * (fed.size >= FEWEST_NEARLY_FITTED), noise):
            return None
        good = (fit for fit in fits if fit[1] <= max(ABOUT * least, noise))
        slip, _ = min(good, key=lambda fit: (_complexity(fit[0]), fit[1]))
        return replace(slip, is_coarse=is_coarse)

    fine = simplest(False)
    return simplest(True) or fine if sides and (fine is None or fine == Slip()) else fine


def _spread(rows: Array) -> float:
    """How much each channel varies; where none does, how large they are."""
    return float(np.sqrt(rows.var(axis=1).mean() or (rows**2).mean()))


def _level(picture: Array, channel: int | None) -> float:
    """One step of its 8-bit pixels, of which a dull picture has few. Chromium's resizing loses half of one."""
    values = np.unique(picture.take(0, channel) if channel else picture).astype(np.float64)
    return float(min(np.diff(values).min(initial=np.inf), np.ptp(values) / FEWEST_LEVELS))


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    """Counted from the end. The first of four axes is the batch."""
    axes = [axis for axis in (-3, -1, -2) if len(shape) >= -axis and 1 < shape[axis] <= MOST_CHANNELS]
    return next(iter([axis for axis in axes if shape[axis] == 3] or axes), None)


def _sides(shape: tuple[int, ...], channel: int | None) -> tuple[int, ...]:
    """The height and the width, if it is a picture."""
    sides = (-3, -2) if channel == -1 or shape[-1] == 1 else (-2, -1)
    return sides if len(shape) >= 3 and all(shape[axis] > MOST_CHANNELS for axis in sides) else ()


def _blocks(values: Array, sides: tuple[int, ...]) -> Array:
    for axis in sides:
        parts = np.array_split(values, min(GRID, values.shape[axis]), axis)
        values = np.stack([part.mean(axis) for part in parts], axis)
    return values


def _arrangements(fed: Array, sides: tuple[int, ...]) -> Iterator[tuple[Slip, Array]]:
    """Each way in which the values may have been laid out, with that undone."""
    yield Slip(), fed
    long = [axis for axis, size in enumerate(fed.shape) if size > 1]
    for moved in list(itertools.permutations(long[-MOST_AXES:]))[1:]:
        places = dict(zip(long[-MOST_AXES:], moved, strict=True))
        order = tuple(places.get(axis, axis) for axis in range(fed.ndim))
        sizes = tuple(fed.shape[axis] for axis in order)
        yield Slip(axes=order, shape=sizes), fed.reshape(sizes).transpose(np.argsort(order))
    for axis, flip in zip(sides, ("vertical", "horizontal"), strict=False):
        yield Slip(flip=flip), np.flip(fed, axis)


def _fits(slip: Slip, fed: Array, expected: Array) -> Iterator[tuple[Slip, float]]:
    """Each order of the channels, which are the rows, with each way of scaling; and the error that it leaves."""
    mean_fed, mean = fed.mean(axis=1), expected.mean(axis=1)
    centred_fed, centred = fed - mean_fed[:, None], expected - mean[:, None]
    count, places = fed.shape[1], np.arange(len(fed))
    cross, own, spread = centred_fed @ centred.T / count, (centred_fed**2).mean(axis=1), (centred**2).mean(axis=1)
    for order in map(list, itertools.permutations(places.tolist())):
        ordered = slip if order == sorted(order) else replace(slip, channels=tuple(order))
        shared, level = cross[places, order], mean[order]
        # Each gain and offset takes what was fed to what was expected, by least squares.
        ways: list[tuple[Array | float, Array | float]] = [(1.0, 0.0)]
        with np.errstate(all="ignore"):
            if fed.size >= FEWEST_FITTED:
                apart_fed, apart = mean_fed - mean_fed.mean(), level - level.mean()
                common = (shared + apart_fed * apart).sum() / (own + apart_fed**2).sum()
                ways += [(1.0, (level - mean_fed).mean()), (common, (level - common * mean_fed).mean())]
                ways += [((shared + mean_fed * level).sum() / (own + mean_fed**2).sum(), 0.0)]
            if len(fed) > 1 and count >= FEWEST_NEARLY_FITTED:
                ways += [(1.0, level - mean_fed), (shared / own, level - shared / own * mean_fed)]
            for gain, offset in ways:
                left = gain**2 * own - 2 * gain * shared + spread[order] + (gain * mean_fed + offset - level) ** 2
                scale, shift = np.atleast_1d(np.divide(1, gain)), np.atleast_1d(np.divide(-offset, gain))
                if np.isfinite([*scale, *shift]).all():
                    scales, shifts = (
                        tuple(scale.tolist()) * bool((scale != 1).any()),
                        tuple(shift.tolist()) * bool(shift.any()),
                    )
                    yield replace(ordered, scale=scales, shift=shifts), float(np.sqrt(max(left.mean(), 0)))


def _complexity(slip: Slip) -> int:
    return bool(slip.axes) + bool(slip.flip) + bool(slip.channels) + len(slip.scale) + len(slip.shift)
