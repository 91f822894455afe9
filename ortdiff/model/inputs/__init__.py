"""From whatever the user has to complete sets of feeds."""

import itertools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array, Model, Value
from ortdiff.model.inputs.conform import conform
from ortdiff.model.inputs.declared import Declared, declared_inputs
from ortdiff.model.inputs.decoders import cache_pairs, encoder_beside
from ortdiff.model.inputs.generate import Generator
from ortdiff.model.inputs.media import Media, MediaSet, media_sets
from ortdiff.model.inputs.sources import FORMS, Entry, InputSet, read_source, split_source
from ortdiff.model.inputs.tokenizer import SpecialTokens, Tokenizer
from ortdiff.text import closest, listed

OneSource: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, Any]
InputSource: TypeAlias = OneSource | Sequence[OneSource] | None


__all__ = [
    "InputSource",
    "Inputs",
    "Media",
    "SpecialTokens",
    "Tokenizer",
    "cache_pairs",
    "encoder_beside",
    "given_sets",
    "load_inputs",
]


@dataclass
class Inputs:
    sets: list[dict[str, Value]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    generated: str | None = None  # the note that says what was generated
    files: list[Path] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # a short name for each set, no two alike
    # For each set, the feeds that the media make for `encoder_beside(model)`; empty without both.
    encoder_sets: list[dict[str, Value]] = field(default_factory=list)


def load_inputs(
    model: Model,
    source: InputSource,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    media: Media | None = None,
    *,
    is_prompt: bool = False,
) -> Inputs:
    """With `is_prompt`, as with any media, a decoder's cache starts empty unless it is given."""
    inputs = Inputs()
    sources = [] if source is None else source if isinstance(source, list | tuple) else [source]
    given = given_sets(model, sources, inputs)
    generator = Generator(model, declared_inputs(model), dims or {}, seed, is_prompt=is_prompt or bool(media))
    made = [MediaSet({})]
    if media:
        made = media_sets(model, media, inputs.notes)
        inputs.files += map(Path, (*media.image, *media.audio))
    labels = []
    for own, real in itertools.product(given, made):
        if twice := own.feeds.keys() & real.feeds.keys():
            raise OrtdiffError(
                f"input {min(twice)!r} comes from both --inputs and --text, --image or --audio; drop one"
            )
        for feeds in generator.complete(own.feeds | real.feeds):
            inputs.sets.append(feeds)
            inputs.encoder_sets.append(real.encoder_feeds)
            labels.append(real.label or own.label)
    inputs.labels = _distinct(labels)
    inputs.generated = generator.note()
    if inputs.generated:
        inputs.notes.append(inputs.generated)
    if len(inputs.sets) > 1:
        inputs.notes.append(f"{len(inputs.sets)} input sets were run; each node shows its worst.")
    return inputs


def given_sets(model: Model, sources: Sequence[Any], inputs: Inputs) -> list[InputSet]:
    """With nothing generated. The files that are read, and notes, go to `inputs`."""
    return _Collector(model, declared_inputs(model), inputs).collect(sources)


def _distinct(labels: Sequence[str | None]) -> list[str]:
    uses = Counter(labels)
    return [
        f"set {number}" if not label else label if uses[label] == 1 else f"{label} (set {number})"
        for number, label in enumerate(labels, 1)
    ]


def _file_name(source: object, entries: Sequence[Entry]) -> str | None:
    if not isinstance(source, str | os.PathLike):
        return None
    path = split_source(source)[1] if isinstance(source, str) else Path(source)
    return (Path(entries[0].origin).parent if entries and path.is_dir() else path).name


class _Collector:
    """Groups sources into sets.

    Files fill one set until an input comes a second time, which starts the next. A dict, and each of several sets in
    one file or folder, is a set of its own. A lone tensor for an input that is given only once serves every set.
    """

    def __init__(self, model: Model, declared: dict[str, Declared], inputs: Inputs) -> None:
        self._required = model.graph.inputs
        self._declared = declared
        self._inputs = inputs

    def collect(self, sources: Sequence[Any]) -> list[InputSet]:
        sets: list[InputSet] = []
        origins: list[dict[str, str | None]] = []  # of each set: the file that gave each input
        lone: dict[str, Value] = {}
        is_open = False
        for source in sources:
            groups = self._read(source)
            stands_alone = isinstance(source, Mapping) or len(groups) > 1
            for entries in groups:
                feeds = self._feeds(entries)
                if not is_open or stands_alone or not sets[-1].feeds.keys().isdisjoint(feeds):
                    sets.append(InputSet({}))
                    origins.append({})
                sets[-1].feeds |= feeds
                origins[-1] |= dict.fromkeys(feeds, _file_name(source, entries))
                is_open = not stands_alone
                if len(feeds) == 1 and not stands_alone:
                    lone |= feeds
        uses = Counter(name for each in sets for name in each.feeds)
        shared = {name: value for name, value in lone.items() if uses[name] == 1}
        distinct = [
            InputSet(each.feeds | shared, next((file for name, file in files.items() if name not in shared), None))
            for each, files in zip(sets, origins, strict=True)
            if not each.feeds or each.feeds.keys() - shared
        ]
        return distinct or [InputSet(shared, next((file for files in origins for file in files.values()), None))]

    def _read(self, source: Any) -> list[list[Entry]]:
        if isinstance(source, Mapping):
            return [[self._named(str(name), value) for name, value in source.items()]]
        if isinstance(source, str):
            name, path = split_source(source)
            return read_source(path, self._inputs.files) if name is None else [[self._named(name, path)]]
        if isinstance(source, os.PathLike):
            return read_source(Path(source), self._inputs.files)
        if hasattr(source, "__array__"):
            return [[Entry(source, "the array")]]
        raise OrtdiffError(f"inputs are a dict of names to values, an array, or {FORMS}; not {type(source).__name__}")

    def _named(self, name: str, value: Any) -> Entry:
        takes_text = name in self._declared and self._declared[name].dtype == object
        if not isinstance(value, os.PathLike) and (takes_text or not isinstance(value, str)):
            return Entry(value, "the dict", name=name)
        entries = [entry for group in read_source(Path(value), self._inputs.files) for entry in group]
        chosen = entries if len(entries) == 1 else [entry for entry in entries if entry.name == name]
        if len(chosen) != 1:
            raise OrtdiffError(f"{value} holds {len(entries)} arrays, so it is unclear which one is {name!r}")
        return replace(chosen[0], name=name)

    def _feeds(self, entries: list[Entry]) -> dict[str, Value]:
        feeds: dict[str, Value] = {}
        for entry in entries:
            name = self._input_for(entry)
            if name in feeds:
                raise OrtdiffError(f"{entry.origin} gives input {name!r} a second time; pass each input set by itself")
            feeds[name] = conform(entry, self._declared[name])
        return feeds

    def _input_for(self, entry: Entry) -> str:
        if entry.name is not None and entry.name not in self._declared:
            problem = f"the model has no input {entry.name!r}, which {entry.origin} gives"
            raise OrtdiffError(f"{problem}{closest(entry.name, self._declared)}. {self._expected()}")
        for name in (entry.name, entry.hint):
            if name is not None and name in self._declared:
                return name
        if entry.position is not None:
            if entry.position >= len(self._required):
                raise OrtdiffError(f"{entry.origin} is one input too many. {self._expected()}")
            return self._required[entry.position]
        if len(self._required) == 1:
            return self._required[0]
        fitting = self._fitting(entry)
        if len(fitting) != 1:
            problem = f"it could be {listed([*map(repr, fitting)])}" if fitting else "it fits none"
            suggestion = closest(entry.hint, fitting or self._required) if entry.hint else ""
            raise OrtdiffError(
                f"which input is {entry.origin}? By shape and type {problem}{suggestion}. "
                f"Name it, as in NAME=x.npy. {self._expected()}"
            )
        self._inputs.notes.append(f"Input {fitting[0]!r} is {entry.origin}, which fits no other.")
        return fitting[0]

    def _fitting(self, entry: Entry) -> list[str]:
        fitting = []
        for name in self._required:
            try:
                conform(entry, self._declared[name])
            except OrtdiffError:
                continue
            fitting.append(name)
        if isinstance(entry.value, np.ndarray):
            alike = [name for name in fitting if self._declared[name].dtype.kind == entry.value.dtype.kind]
            return alike or fitting
        return fitting

    def _expected(self) -> str:
        described = [f"{name!r} ({self._declared[name]})" for name in self._required]
        return f"The model takes {listed(described, 6) or 'no inputs'}."
