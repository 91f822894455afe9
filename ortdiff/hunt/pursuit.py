"""A hunt with a model: compare it on varied inputs, and follow each new finding to the smallest size that shows it."""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Finding
from ortdiff.hunt import steering
from ortdiff.hunt.alone import MAX_ELEMENTS, Alone, nodes_alone
from ortdiff.hunt.clock import Clock
from ortdiff.hunt.varied import Variations, Varied
from ortdiff.hunts import Appears
from ortdiff.minimise import fewest, least
from ortdiff.model.graph import Model, Value
from ortdiff.results import Comparison

Feeds = Mapping[str, Value]
Cause = tuple[str, frozenset[str]]  # a finding's kind and ops: its nodes and its rule may change with the size

_SHARE_FOR_ONE = 1 / 8  # of the time; a size that would take longer is tried node by node
_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)  # of which a dimension may have to be one, as in a U-Net
_UNREALISTIC_ELEMENTS = 4 << 20  # in one tensor, past the realistic sizes
_MOST_MISSES = 200  # draws in a row that give nothing new


class Comparer(Protocol):
    def compare(self, model: Model, feeds: Feeds) -> tuple[Comparison, list[Finding]]:
        """With the findings that fail. Raises `OrtdiffError` if the inputs are not valid."""

    def suspects(self, model: Model, feeds: Feeds) -> bool:
        """A quick look at one node."""


@dataclass(frozen=True)
class Sighting:
    finding: Finding
    comparison: Comparison
    inputs: Varied  # the model's
    part: tuple[Model, Feeds] | None = None  # the node that ran alone, and its own inputs
    dim: str | None = None
    size: int = 0


@dataclass(frozen=True)
class _Trial:
    causes: frozenset[Cause]
    seconds: float
    elements: int  # of the largest tensor


class Pursuit:
    def __init__(
        self, model: Model, variations: Variations, ranges: Mapping[str, range], comparer: Comparer, clock: Clock
    ) -> None:
        self._model, self._variations, self._ranges = model, variations, ranges
        self._comparer, self._clock = comparer, clock
        self._given = variations.sizes.given
        self._trials: dict[str, _Trial | None] = {}  # by label; None for a set that is not valid
        self._along: defaultdict[str, dict[int, _Trial | None]] = defaultdict(dict)  # with the other sizes as given
        self._multiples: dict[str, int] = {}
        self._too_costly: defaultdict[str, set[int]] = defaultdict(set)
        self._alone_sizes: defaultdict[Cause, dict[int, bool]] = defaultdict(dict)
        self.sightings: dict[Cause, Sighting] = {}
        self.ops: Counter[str] = Counter()
        self.reached_alone: dict[str, int] = {}

    @property
    def tried(self) -> int:
        return sum(trial is not None for trial in self._trials.values())

    @property
    def invalid(self) -> int:
        return len(self._trials) - self.tried

    @property
    def covered(self) -> dict[str, tuple[int, int]]:
        valid = {dim: [size for size, trial in trials.items() if trial] for dim, trials in self._along.items()}
        return {dim: (min(sizes), max(sizes)) for dim, sizes in valid.items() if sizes}

    def begin(self, given: Varied, comparison: Comparison, failing: Sequence[Finding], seconds: float) -> None:
        self._trials[given.label] = trial = self._note(given, comparison, failing, seconds)
        for dim in self._ranges:
            self._along[dim][self._given[dim]] = trial

    def run(self, values: Iterable[Varied], chance: random.Random) -> None:
        """Until time is up, or there is nothing left to try. `values` may be endless."""
        fixed = itertools.chain(self._variations.branches(), self._variations.values())
        values = itertools.chain(fixed, values)
        for varied, step in itertools.zip_longest(
            list(itertools.islice(values, 12)), steering.milestones(self._ranges)
        ):
            if step:
                self._near(*step)
            if varied:
                self._try(varied)
        for dim, sizes in list(self._too_costly.items()):
            self._node_by_node(dim, sizes)
        edges, misses = steering.edges(self._ranges, chance), 0
        while misses < _MOST_MISSES:
            self._clock.check()
            before = len(self._trials)
            if edges:
                self._near(*edges.pop())
            if self.covered and (not edges or chance.random() < 0.3):
                self._together(steering.anywhere(self.covered, chance))
            if (not self._ranges or chance.random() < 0.3) and (varied := next(values, None)):
                self._try(varied)
            misses = misses + 1 if len(self._trials) == before else 0

    def appearance(self, cause: Cause) -> Appears:
        sighting = self.sightings[cause]
        shown = {
            size: cause in trial.causes for size, trial in self._along.get(sighting.dim or "", {}).items() if trial
        }
        shown = dict(sorted((shown | self._alone_sizes[cause]).items()))
        right, wrong = (tuple(size for size in shown if shown[size] is outcome) for outcome in (False, True))
        return Appears(sighting.inputs.label, sighting.dim, right, wrong, is_alone=sighting.part is not None)

    def _try(self, varied: Varied, dim: str | None = None, size: int = 0) -> _Trial | None:
        if varied.label not in self._trials:
            self._clock.check()
            started, trial = self._clock.elapsed, None
            with suppress(OrtdiffError):
                comparison, failing = self._comparer.compare(self._model, varied.feeds)
                trial = self._note(varied, comparison, failing, self._clock.elapsed - started, dim, size)
            self._trials[varied.label] = trial
        return self._trials[varied.label]

    def _note(
        self,
        varied: Varied,
        comparison: Comparison,
        failing: Sequence[Finding],
        seconds: float,
        dim: str | None = None,
        size: int = 0,
    ) -> _Trial:
        causes = _by_cause(comparison, failing)
        for cause, finding in causes.items():
            self._keep(cause, Sighting(finding, comparison, varied, None, dim, size))
        self.ops.update({node.op for node in comparison.nodes if node.ran_on == "target"})
        sizes = (
            math.prod(tensor.shape or ())
            for node in comparison.nodes
            if node.ran_on != "host"
            for tensor in node.outputs
        )
        return _Trial(frozenset(causes), seconds, max(sizes, default=1))

    def _keep(self, cause: Cause, new: Sighting) -> None:
        old = self.sightings.get(cause)
        if old is None or (new.dim and new.dim == old.dim and new.size < old.size):
            self.sightings[cause] = new

    def _sized(self, dims: Mapping[str, int], dim: str | None = None) -> _Trial | None:
        try:
            varied = self._variations.sized(dims)
        except OrtdiffError:
            return None
        return self._try(varied, dim, dims[dim] if dim else 0)

    def _at(self, dim: str, size: int) -> _Trial | None:
        if size not in self._along[dim]:
            self._along[dim][size] = self._sized({dim: size}, dim)
        return self._along[dim][size]

    def _multiple(self, dim: str) -> int:
        if dim not in self._multiples:
            given, span = self._given[dim], self._ranges[dim]
            steps = (step for step in _MULTIPLES if given % step == 0)
            valid = (
                step for step in steps for size in (given + step, given - step) if size in span and self._at(dim, size)
            )
            self._multiples[dim] = next(valid, 1)
        return self._multiples[dim]

    def _near(self, dim: str, size: int) -> None:
        known, multiple = set(self.sightings), self._multiple(dim)
        size = min(size + -size % multiple, self._ranges[dim][-1] // multiple * multiple)
        highest = max((each for each, trial in self._along[dim].items() if trial), default=0)
        refused = [each for each, trial in self._along[dim].items() if not trial and highest < each <= size]
        if size in self._ranges[dim] and len(refused) < 2:  # else the model has a limit
            if self._is_affordable(dim, size):
                self._at(dim, size)
            elif not refused:
                self._too_costly[dim].add(size)
        self._narrow(self.sightings.keys() - known)

    def _together(self, dims: Mapping[str, int]) -> None:
        dims = {dim: size + -size % self._multiple(dim) for dim, size in dims.items()}
        if len(dims) == 1:
            return self._near(*next(iter(dims.items())))
        given, growths = self._trials[""], [self._growth(dim, size) for dim, size in dims.items()]
        assert given
        seconds, elements = (math.prod(each) for each in zip(*growths, strict=True))
        known = set(self.sightings)
        if self._fits(given.seconds * seconds, given.elements * elements, _UNREALISTIC_ELEMENTS):
            self._sized(dims)
        for cause in self.sightings.keys() - known:
            needed = fewest(list(dims), partial(self._shows_with, cause, dims), len(dims))
            if len(needed) == 1:  # as it has been tried, but now along that dimension
                dim, label = needed[0], self._variations.sized({needed[0]: dims[needed[0]]}).label
                del self.sightings[cause], self._trials[label]
                self._along[dim].pop(dims[dim], None)
                self._near(dim, dims[dim])
        return None

    def _shows_with(self, cause: Cause, dims: Mapping[str, int], names: Sequence[str]) -> bool:
        trial = self._sized({name: dims[name] for name in names})
        return trial is not None and cause in trial.causes

    def _narrow(self, causes: Iterable[Cause]) -> None:
        for cause in causes:
            if dim := self.sightings[cause].dim:
                self._smallest(dim, self.sightings[cause].size, partial(self._shows_at, cause, dim))

    def _shows_at(self, cause: Cause, dim: str, size: int) -> bool:
        trial = self._at(dim, size)
        return trial is not None and cause in trial.causes

    def _smallest(self, dim: str, size: int, shows: Callable[[int], bool]) -> None:
        multiple, below = self._multiple(dim), [each for each in self._along[dim] if each < size]
        low = max(below, default=self._ranges[dim][0] - 1)
        least(low // multiple, size // multiple, lambda count: shows(count * multiple))

    def _growth(self, dim: str, size: int) -> tuple[float, float]:
        """Of the time and of the largest tensor, against the given size, by a power law through the sizes below."""
        valid = sorted((each, trial) for each, trial in self._along[dim].items() if trial)
        given, (top, trial) = self._trials[""], next((pair for pair in valid if pair[0] >= size), valid[-1])
        assert given
        lower = [pair for pair in valid if 0 < 2 * pair[0] <= top]
        power = math.log(trial.elements / lower[-1][1].elements, top / lower[-1][0]) if lower else 2.0
        factor = max(1.0, size / max(top, 1)) ** min(max(power, 1.0), 3.0)
        return trial.seconds * factor / given.seconds, trial.elements * factor / given.elements

    def _is_affordable(self, dim: str, size: int) -> bool:
        given, (seconds, elements) = self._trials[""], self._growth(dim, size)
        assert given
        most = MAX_ELEMENTS if size <= self._realistic(dim) else _UNREALISTIC_ELEMENTS
        return size <= self.covered[dim][1] or self._fits(given.seconds * seconds, given.elements * elements, most)

    def _fits(self, seconds: float, elements: float, most_elements: int) -> bool:
        given = self._trials[""]
        assert given
        is_quick = seconds <= max(_SHARE_FOR_ONE * self._clock.seconds, 1.5 * given.seconds)
        return is_quick and elements <= max(most_elements, 1.5 * given.elements)

    def _realistic(self, dim: str) -> int:
        span = self._ranges[dim]
        return span[-1] if span[-1] not in steering.MILESTONES else self._variations.sizes.realistic(dim)

    def _node_by_node(self, dim: str, sizes: set[int]) -> None:
        """At the largest size that is realistic, where whatever grows with the size shows best."""
        size, given = min(max(sizes), self._realistic(dim)), self._given[dim]
        others = [each for each, trial in self._along[dim].items() if trial and each != given]
        if size <= self.covered[dim][1] or not others:
            return
        other = min(others, key=lambda each: abs(each - 2 * given))
        runs = {each: self._variations.sized({dim: each}).feeds for each in (given, other)}
        with suppress(OrtdiffError):
            for alone in nodes_alone(self._model, runs, self._clock.check):
                known = set(self.sightings)
                self._fails_alone(alone, dim, size)
                for cause in self.sightings.keys() - known:
                    self._smallest(dim, size, partial(self._shows_alone, cause, alone, dim))
            self.reached_alone[dim] = size

    def _shows_alone(self, cause: Cause, alone: Alone, dim: str, size: int) -> bool:
        self._alone_sizes[cause][size] = cause in self._fails_alone(alone, dim, size)
        return self._alone_sizes[cause][size]

    def _fails_alone(self, alone: Alone, dim: str, size: int) -> set[Cause]:
        self._clock.check()
        causes: dict[Cause, Finding] = {}
        with suppress(OrtdiffError):
            if (feeds := alone.feeds(size)) and self._comparer.suspects(alone.model, feeds):
                comparison, failing = self._comparer.compare(alone.model, feeds)
                causes = _by_cause(comparison, failing)
                for cause, finding in causes.items():
                    self._alone_sizes[cause][size] = True
                    inputs, finding = self._variations.sized({dim: size}), replace(finding, effect=None)
                    self._keep(cause, Sighting(finding, comparison, inputs, (alone.model, feeds), dim, size))
        return set(causes)


def cause_of(finding: Finding, comparison: Comparison) -> Cause:
    named = set(finding.nodes if finding.kind != "output" else ())
    return finding.kind, frozenset(node.op for node in comparison.nodes if node.name in named)


def _by_cause(comparison: Comparison, failing: Sequence[Finding]) -> dict[Cause, Finding]:
    """Wrong outputs are a finding of their own only where nothing else explains them."""
    causes = [finding for finding in failing if finding.kind not in ("output", "unchecked")]
    causes = causes or [finding for finding in failing if finding.kind == "output"]
    return {cause_of(finding, comparison): finding for finding in reversed(causes)}
