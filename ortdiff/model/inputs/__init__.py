"""From whatever the user has to complete sets of feeds."""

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
from ortdiff.model.inputs.generate import Generator
from ortdiff.model.inputs.sources import FORMS, Entry, read_source, split_source
from ortdiff.text import closest, listed

OneSource: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, Any]
InputSource: TypeAlias = OneSource | Sequence[OneSource] | None


@dataclass
class Inputs:
    sets: list[dict[str, Value]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    generated: str | None = None  # the note that says what was generated
    files: list[Path] = field(default_factory=list)


def load_inputs(model: Model, source: InputSource, dims: Mapping[str, int] | None = None, seed: int = 0) -> Inputs:
    inputs = Inputs()
    declared = declared_inputs(model)
    sources = [] if source is None else source if isinstance(source, list | tuple) else [source]
    given = _Collector(model, declared, inputs).collect(sources)
    generator = Generator(model, declared, dims or {}, seed)
    inputs.sets = [feeds for partial in given for feeds in generator.complete(partial)]
    inputs.generated = generator.note()
    if inputs.generated:
        inputs.notes.append(inputs.generated)
    if len(inputs.sets) > 1:
        inputs.notes.append(f"{len(inputs.sets)} input sets were run; each node shows its worst.")
    return inputs


class _Collector:
    """Groups sources into sets.

    Files fill one set until an input comes a second time, which starts the next. A dict, and each of several sets in
    one file or folder, is a set of its own. A lone tensor for an input that is given only once serves every set.
    """

    def __init__(self, model: Model, declared: dict[str, Declared], inputs: Inputs) -> None:
        self._required = model.graph.inputs
        self._declared = declared
        self._inputs = inputs

    def collect(self, sources: Sequence[Any]) -> list[dict[str, Value]]:
        sets: list[dict[str, Value]] = []
        lone: dict[str, Value] = {}
        is_open = False
        for source in sources:
            groups = self._read(source)
            stands_alone = isinstance(source, Mapping) or len(groups) > 1
            for entries in groups:
                feeds = self._feeds(entries)
                if is_open and not stands_alone and sets[-1].keys().isdisjoint(feeds):
                    sets[-1] |= feeds
                else:
                    sets.append(feeds.copy())
                is_open = not stands_alone
                if len(feeds) == 1 and not stands_alone:
                    lone |= feeds
        uses = Counter(name for feeds in sets for name in feeds)
        shared = {name: value for name, value in lone.items() if uses[name] == 1}
        return [feeds | shared for feeds in sets if not feeds or feeds.keys() - shared] or [shared]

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
