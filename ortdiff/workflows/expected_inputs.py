"""`--inputs`, `--text`, `--image` or `--audio` beside a recording: what the application should have fed."""

import io
import itertools
import math
import os
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.evidence import Slip, WrongInput
from ortdiff.findings import Finding
from ortdiff.gate.options import Options
from ortdiff.judge.feeds import MOST_CHANNELS, wrong_input
from ortdiff.model.graph import Array, Model, Value, tensor
from ortdiff.model.inputs import Inputs, Media, given_sets
from ortdiff.model.inputs.images import read_image
from ortdiff.model.inputs.media import media_sets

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
    for path in options.image:
        with tempfile.TemporaryDirectory(prefix="ortdiff-") as folder:
            yield path.name, Media(image=[path, *_as_on_a_canvas(path, Path(folder, "canvas.png"))])
    yield from ((path.name, Media(audio=[path])) for path in options.audio)


def _as_on_a_canvas(path: Path, copy: Path) -> list[Path]:
    """A second reading of a picture, if it has one: a browser applies its colour profile and blackens what is clear."""
    with suppress(ImportError, OSError, ValueError, SyntaxError):  # reading the picture itself will say what is wrong
        from PIL import Image, ImageCms, ImageOps

        with (
            suppress(ImageCms.PyCMSError, Image.DecompressionBombError),
            Image.open(path, formats=["PNG", "JPEG", "WEBP", "AVIF"]) as file,
        ):
            if not ((profile := file.info.get("icc_profile")) or file.has_transparency_data):
                return []
            image = ImageOps.exif_transpose(file).convert("RGBA")
            if profile:
                ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True)
            Image.fromarray(np.asarray(image)[..., :3] * (np.asarray(image)[..., 3:] > 0)).save(copy, compress_level=0)
            return [copy]
    return []


def _takers(models: Sequence[tuple[Model, Inputs]], label: str, source: object) -> tuple[dict[int, list[Matcher]], str]:
    """By model, a matcher for each input set of the source; and what they cannot tell."""
    takers: dict[int, list[Matcher]] = {}
    refusals = []
    for number, (model, inputs) in enumerate(models):
        try:
            if isinstance(source, Media):
                inputs.files += (*source.image, *source.audio)
                readings = [replace(source, image=[path]) for path in source.image] or [source]
                sets = [[each.feeds for media in readings for each in media_sets(model, media, [])]]
            else:
                sets = [[each.feeds] for each in given_sets(model, [source], Inputs(files=inputs.files))]
            takers[number] = [partial(_differences, alternatives, source) for alternatives in sets]
        except OrtdiffError as error:
            refusals.append(str(error))
    if takers:
        return takers, ""
    if isinstance(source, Media) and source.image:
        seeing = [number for number, (_, inputs) in enumerate(models) if any(map(_pictures, inputs.sets))]
        takers = {number: [partial(_from_picture, source.image)] for number in seeing}
        if takers:
            return takers, "; only a preprocessor_config.json beside the model would tell its right size and scale"
    raise OrtdiffError("\n".join([f"no recorded model takes {label}:", *dict.fromkeys(refusals)]))


def _differences(alternatives: Sequence[Feeds], source: object, run: Feeds) -> Iterator[list[WrongInput]]:
    is_decoded = isinstance(source, Media) and not source.text
    for fed, wanted in (
        pair for feeds in alternatives for pair in _pairs(run, feeds, by_row=isinstance(source, Media))
    ):
        yield list(filter(None, (wrong_input(name, fed[name], wanted[name], is_decoded=is_decoded) for name in fed)))


def _pictures(run: Feeds) -> list[tuple[str, Array]]:
    """Each row of the inputs that have three channels, first or last."""
    batches = {name: value for name, value in run.items() if isinstance(value, np.ndarray) and value.ndim in (3, 4)}
    return [
        (name, row[None])
        for name, batch in batches.items()
        if 3 in (batch.shape[-3], batch.shape[-1]) and sorted(batch.shape[-3:])[1] > MOST_CHANNELS
        for row in (batch if batch.ndim == 4 else [batch])
    ]


def _from_picture(paths: Sequence[Path], run: Feeds) -> Iterator[list[WrongInput]]:
    """Without the model's preprocessor any scale may be right, but a layout and the order RGB can still be checked."""
    for (name, fed), path in itertools.product(_pictures(run), paths):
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
