"""`--inputs`, `--text`, `--image` or `--audio` beside a recording: what the application should have fed."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.evidence import WrongInput
from ortdiff.findings import Finding
from ortdiff.gate.options import Options
from ortdiff.judge.feeds import wrong_input
from ortdiff.model.graph import Array, Model, Value, tensor
from ortdiff.model.inputs import Inputs, Media, given_sets
from ortdiff.model.inputs.media import media_sets

MASK = "attention_mask"  # as the tokenizer and the feature extractor call it


@dataclass(frozen=True)
class _Expected:
    label: str
    source: object = None
    media: Media | None = None

    def sets(self, model: Model, read: list[Path]) -> list[dict[str, Value]]:
        if self.media:
            read += (*self.media.image, *self.media.audio)
            return [each.feeds for each in media_sets(model, self.media, [])]
        return [each.feeds for each in given_sets(model, [self.source], Inputs(files=read))]


def check_inputs(models: Sequence[tuple[Model, Inputs]], options: Options) -> list[list[Finding]]:
    """For each model, its first wrong input. A note says what was fed as it should be.

    What is expected must have been fed in one run of one of the models that take it; else the nearest run is told of.
    """
    findings: list[list[Finding]] = [[] for _ in models]
    for expected in _expectations(options):
        takers, refusals = {}, []
        for number, (model, inputs) in enumerate(models):
            try:
                takers[number] = expected.sets(model, inputs.files)
            except OrtdiffError as error:
                refusals.append(str(error))
        if not takers:
            raise OrtdiffError("\n".join([f"no recorded model takes {expected.label}:", *dict.fromkeys(refusals)]))
        for sets in zip(*takers.values(), strict=False):
            tries = [
                (_differences(fed, wanted, expected), number, place)
                for number, feeds in zip(takers, sets, strict=True)
                for place, run in enumerate(models[number][1].sets)
                for fed, wanted in _pairs(run, feeds, by_row=bool(expected.media))
            ]
            wrong, number, place = min(tries, key=lambda each: _distance(each[0]))
            inputs = models[number][1]
            if not wrong:
                inputs.notes.append(f"In {inputs.labels[place]} the application fed what {expected.label} gives.")
            elif not findings[number]:
                evidence = replace(wrong[0], source=expected.label)
                findings[number].append(
                    Finding("output/wrong-input", (), evidence, tensor=evidence.name, input_set=place)
                )
    return findings


def _expectations(options: Options) -> Iterator[_Expected]:
    sources = options.inputs if isinstance(options.inputs, list | tuple) else [options.inputs]
    for source in (source for source in sources if source is not None):
        yield _Expected(Path(source).name if isinstance(source, str | os.PathLike) else "your inputs", source)
    yield from (_Expected(f"the text {text[:40]!r}", media=Media(text=[text])) for text in options.text)
    yield from (_Expected(path.name, media=Media(image=[path])) for path in options.image)
    yield from (_Expected(path.name, media=Media(audio=[path])) for path in options.audio)


def _pairs(
    run: Mapping[str, Value], feeds: Mapping[str, Value], *, by_row: bool
) -> Iterator[tuple[dict[str, Array], dict[str, Array]]]:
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


def _differences(fed: Mapping[str, Array], wanted: Mapping[str, Array], expected: _Expected) -> list[WrongInput]:
    is_decoded = bool(expected.media and not expected.media.text)
    found = (wrong_input(name, fed[name], wanted[name], is_decoded=is_decoded) for name in fed)
    return list(filter(None, found))


def _distance(differences: Sequence[WrongInput]) -> tuple[bool, bool, int, float]:
    """A run that something explains is nearer than a warm-up, or than the run of another input."""
    shares = (each.where.count / each.where.total if each.where else math.inf for each in differences)
    return bool(differences), not any(each.slip for each in differences), len(differences), sum(shares)
