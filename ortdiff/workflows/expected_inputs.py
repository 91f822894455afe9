"""`--inputs`, `--text`, `--image` or `--audio` beside a recording: what the application should have fed."""

import math
import os
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.evidence import Slip, WrongInput
from ortdiff.findings import Finding
from ortdiff.gate.options import Options
from ortdiff.judge.feeds import GRID, wrong_input
from ortdiff.model.graph import Array, Model, Value, tensor
from ortdiff.model.inputs import Inputs, Media, given_sets
from ortdiff.model.inputs.images import read_image
from ortdiff.model.inputs.media import media_sets
from ortdiff.model.inputs.sources import InputSet

MASK = "attention_mask"  # as the tokenizer and the feature extractor call it

Feeds: TypeAlias = Mapping[str, Value]
# For each way in which a run may hold what is expected, how it differs from that.
Matcher: TypeAlias = Callable[[Feeds], Iterable[list[WrongInput]]]


def check_inputs(models: Sequence[tuple[Model, Inputs]], options: Options) -> list[list[Finding]]:
    """For each model, its first wrong input. A note says what was fed as it should be.

    What is expected must have been fed in one run of one of the models that take it; else the nearest run is told of.
    """
    findings: list[list[Finding]] = [[] for _ in models]
    for label, source in _expectations(options):
        takers, caveat = _takers(models, label, source)
        for matchers in zip(*takers.values(), strict=False):
            tries = [
                (differences, number, place)
                for number, matcher in zip(takers, matchers, strict=True)
                for place, run in enumerate(models[number][1].sets)
                for differences in matcher(run)
            ]
            wrong, number, place = min(tries, key=lambda each: _distance(each[0]))
            inputs = models[number][1]
            if not wrong:
                inputs.notes.append(f"In {inputs.labels[place]} the application fed what {label} gives{caveat}.")
            elif caveat and not wrong[0].slip:
                inputs.notes.append(f"No recorded run looks like {label}, stretched or cropped{caveat}.")
            elif not findings[number]:
                seen = replace(wrong[0], source=label)
                findings[number].append(Finding("output/wrong-input", (), seen, tensor=seen.name, input_set=place))
    return findings


def _expectations(options: Options) -> Iterator[tuple[str, object]]:
    sources = options.inputs if isinstance(options.inputs, list | tuple) else [options.inputs]
    for source in (source for source in sources if source is not None):
        yield Path(source).name if isinstance(source, str | os.PathLike) else "your input", source
    for place, text in enumerate(options.text):
        yield (
            f"the text {textwrap.shorten(text, 40, placeholder=' …')!r}",
            Media(text=[text], text_pair=options.text_pair[place : place + 1]),
        )
    yield from ((path.name, Media(image=[path])) for path in options.image)
    yield from ((path.name, Media(audio=[path])) for path in options.audio)


def _takers(models: Sequence[tuple[Model, Inputs]], label: str, source: object) -> tuple[dict[int, list[Matcher]], str]:
    """By model, a matcher for each input set of the source; and what they cannot tell."""
    takers: dict[int, list[Matcher]] = {}
    refusals = []
    for number, (model, inputs) in enumerate(models):
        try:
            if isinstance(source, Media):
                inputs.files += (*source.image, *source.audio)
                sets: Sequence[InputSet] = media_sets(model, source, [])
            else:
                sets = given_sets(model, [source], Inputs(files=inputs.files))
            takers[number] = [partial(_differences, each.feeds, source) for each in sets]
        except OrtdiffError as error:
            refusals.append(str(error))
    if takers:
        return takers, ""
    if isinstance(source, Media) and source.image:
        seeing = [number for number, (_, inputs) in enumerate(models) if any(map(_pictures, inputs.sets))]
        takers = {number: [partial(_from_picture, source.image[0])] for number in seeing}
        if takers:
            return takers, "; only a preprocessor_config.json beside the model would tell its right size and scale"
    raise OrtdiffError("\n".join([f"no recorded model takes {label}:", *dict.fromkeys(refusals)]))


def _differences(feeds: Feeds, source: object, run: Feeds) -> Iterator[list[WrongInput]]:
    is_decoded = isinstance(source, Media) and not source.text
    for fed, wanted in _pairs(run, feeds, by_row=isinstance(source, Media)):
        yield list(filter(None, (wrong_input(name, fed[name], wanted[name], is_decoded=is_decoded) for name in fed)))


def _pictures(run: Feeds) -> list[tuple[str, Array]]:
    """Each row of the inputs that have three channels, first or last."""
    batches = {name: value for name, value in run.items() if isinstance(value, np.ndarray) and value.ndim in (3, 4)}
    return [
        (name, row[None])
        for name, batch in batches.items()
        if 3 in (batch.shape[-3], batch.shape[-1]) and sorted(batch.shape[-3:])[1] > GRID
        for row in (batch if batch.ndim == 4 else [batch])
    ]


def _from_picture(path: Path, run: Feeds) -> Iterator[list[WrongInput]]:
    """Without the model's preprocessor any scale may be right, but a layout and the order RGB can still be checked."""
    for name, fed in _pictures(run):
        is_last = fed.shape[1] != 3
        height, width = fed.shape[1:3] if is_last else fed.shape[2:]
        size = {"height": height, "width": width}
        for kind, sizes in (("ViT", {"size": size}), ("CLIP", {"size": max(height, width), "crop_size": size})):
            pixels = read_image(path, kind, sizes | {"do_normalize": False})[None]
            wrong = wrong_input(name, fed, pixels.transpose(0, 2, 3, 1) if is_last else pixels, is_decoded=True)
            if wrong and wrong.slip:
                slip = replace(wrong.slip, scale=(), shift=(), is_coarse=False)
                wrong = None if slip == Slip() else WrongInput(name, slip=slip)
            yield [wrong] if wrong else []


def _pairs(run: Feeds, feeds: Feeds, *, by_row: bool) -> Iterator[tuple[dict[str, Array], dict[str, Array]]]:
    """A text or a picture may be any row of a batch, with any padding that its mask marks."""
    wanted = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray)}
    fed = {name: tensor(run.get(name, np.zeros(0))) for name in wanted}
    rows = {len(value) if value.ndim else 0 for value in fed.values()}
    if not by_row or len(rows) != 1 or 0 in rows:
        yield fed, wanted
        return
    for row in range(rows.pop()):
        yield _row(fed, row), _row(wanted, 0)


def _row(batch: Mapping[str, Array], row: int) -> dict[str, Array]:
    values = {name: value[row : row + 1] for name, value in batch.items()}
    if (mask := values.get(MASK)) is None or mask.ndim != 2:
        return values
    return {name: value[:, mask[0] != 0] if value.shape == mask.shape else value for name, value in values.items()}


def _distance(differences: Sequence[WrongInput]) -> tuple[bool, bool, int, float]:
    """A run that something explains is nearer than a warm-up, or than the run of another input."""
    shares = (each.where.count / each.where.total if each.where else math.inf for each in differences)
    return bool(differences), not any(each.slip for each in differences), len(differences), sum(shares)
