"""A hunt with a model: vary its inputs, and follow each new finding to the smallest size that shows it."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from ortdiff.errors import OrtdiffError
from ortdiff.hunt import steering
from ortdiff.hunt.alone import MAX_ELEMENTS, Alone, nodes_alone
from ortdiff.hunt.clock import Clock
from ortdiff.hunt.sightings import Attempt, Cause, Sightings, Trial
from ortdiff.hunt.varied import Variations, Varied
from ortdiff.hunts import Appears
from ortdiff.minimise import least
from ortdiff.model.graph import Model

_SHARE_FOR_ONE = 1 / 8  # of the time; a size that would take longer is tried node by node
_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)  # of which a dimension may have to be one, as in a U-Net
_CHEAP_ELEMENTS = 4 << 20  # in one tensor, past the realistic sizes
_MOST_MISSES = 200  # draws in a row that give nothing new


class Pursuit:
    def __init__(
        self, model: Model, variations: Variations, spans: Mapping[str, steering.Span], seen: Sightings, clock: Clock
    ) -> None:
        self._model, self._variations, self._spans, self._seen, self._clock = model, variations, spans, seen, clock
        self._given = variations.sizes.given
        self._trials: dict[str, Trial | None] = {}  # by label; None for a set that is not valid
        self._along: defaultdict[str, dict[int, Trial | None]] = defaultdict(dict)  # with the other sizes as given
        self._multiples: dict[str, int] = {}
        self._too_costly: dict[str, int] = {}  # the largest size that was left out
        self._shown_alone: defaultdict[Cause, dict[int, bool]] = defaultdict(dict)
        self.reached_alone: dict[str, int] = {}

    @property
    def tried(self) -> int:
        """The given set too, though it has been compared before the pursuit."""
        return 1 + sum(bool(trial and label) for label, trial in self._trials.items())

    @property
    def invalid(self) -> int:
        return sum(trial is None for trial in self._trials.values())

    @property
    def covered(self) -> dict[str, tuple[int, int]]:
        return {dim: (min(valid), max(valid)) for dim in list(self._along) if (valid := self._valid(dim))}

    def run(self, values: Iterable[Varied], chance: random.Random) -> None:
        """Until time is up, or there is nothing left to try. `values` may be endless."""
        values = itertools.chain(self._variations.branches(), self._variations.values(), values)
        for dim in self._spans:
            self._at(dim, self._given[dim])  # to learn what it costs
        for number, step in enumerate(steering.milestones(self._spans, self._given)):
            if number % 2 == 0 and (varied := next(values, None)):
                self._try(Attempt(varied))
            self._near(*step)
        for dim, size in list(self._too_costly.items()):
            self._node_by_node(dim, min(size, self._spans[dim].realistic))
        self._roam(values, chance)

    def appearance(self, cause: Cause) -> Appears:
        smallest = self._seen.found[cause].smallest
        shown = {size: cause in trial.causes for size, trial in self._valid(smallest.dim or "").items()}
        shown = dict(sorted((shown | self._shown_alone[cause]).items()))
        right, wrong = (tuple(size for size in shown if shown[size] is outcome) for outcome in (False, True))
        return Appears(smallest.inputs.label, smallest.dim, right, wrong, is_alone=smallest.part is not None)

    def _roam(self, values: Iterator[Varied], chance: random.Random) -> None:
        edges, misses = steering.edges(self._spans, chance), 0
        while misses < _MOST_MISSES:
            before = len(self._trials)
            if edges:
                self._near(*edges.pop())
            if self.covered and (not edges or chance.random() < 0.3):
                self._together(steering.anywhere(self.covered, chance))
            if (not self._spans or chance.random() < 0.5) and (varied := next(values, None)):
                self._try(Attempt(varied))
            misses = misses + 1 if len(self._trials) == before else 0

    def _try(self, attempt: Attempt) -> Trial | None:
        if (label := attempt.inputs.label) not in self._trials:
            self._trials[label] = self._seen.attempt(attempt)
        return self._trials[label]

    def _at(self, dim: str, size: int) -> Trial | None:
        if size not in self._along[dim]:
            trial = None
            with suppress(OrtdiffError):  # it is too large to make
                trial = self._try(Attempt(self._variations.sized({dim: size}), dim, size))
            self._along[dim][size] = trial
        return self._along[dim][size]

    def _valid(self, dim: str) -> dict[int, Trial]:
        return {size: trial for size, trial in sorted(self._along.get(dim, {}).items()) if trial}

    def _rounded(self, dim: str, size: int) -> int:
        """To a multiple that the model takes."""
        if dim not in self._multiples:
            given, sizes = self._given[dim], self._spans[dim].sizes
            beside = ((step, given + way * step) for step in _MULTIPLES if given % step == 0 for way in (1, -1))
            self._multiples[dim] = next((step for step, each in beside if each in sizes and self._at(dim, each)), 1)
        multiple = self._multiples[dim]
        return min(size + -size % multiple, self._spans[dim].sizes[-1] // multiple * multiple)

    def _near(self, dim: str, size: int) -> None:
        known, size = set(self._seen.found), self._rounded(dim, size)
        highest = max(self._valid(dim), default=math.inf)
        refused = sum(highest < each <= size for each in self._along[dim])
        if size in self._spans[dim].sizes and refused < 2:  # else the model has a limit
            if size <= highest or self._is_affordable({dim: size}):
                self._at(dim, size)
            elif not refused:
                self._too_costly[dim] = max(size, self._too_costly.get(dim, 0))
        for cause in [cause for cause in self._seen.found if cause not in known]:
            self._narrow(cause, dim, partial(self._shows, cause, dim))

    def _together(self, dims: Mapping[str, int]) -> None:
        """Each alone first, so that a finding is put down to both only if it needs them."""
        dims = {dim: self._rounded(dim, size) for dim, size in dims.items()}
        for dim, size in dims.items():
            self._near(dim, size)
        if all(size in self._valid(dim) for dim, size in dims.items()) and self._is_affordable(dims):
            with suppress(OrtdiffError):
                self._try(Attempt(self._variations.sized(dims)))

    def _shows(self, cause: Cause, dim: str, size: int) -> bool:
        trial = self._at(dim, size)
        return trial is not None and cause in trial.causes

    def _narrow(self, cause: Cause, dim: str, shows: Callable[[int], bool]) -> None:
        size, multiple = self._seen.found[cause].smallest.size, self._multiples[dim]
        low = max((each for each in self._along[dim] if each < size), default=self._spans[dim].sizes[0] - 1)
        least(low // multiple, size // multiple, lambda count: shows(count * multiple))

    def _is_affordable(self, dims: Mapping[str, int]) -> bool:
        if not (given := self._trials.get("")):
            return False
        seconds, elements = (math.prod(each) for each in zip(*map(self._growth, dims, dims.values()), strict=True))
        is_realistic = all(size <= self._spans[dim].realistic for dim, size in dims.items())
        is_quick = given.seconds * seconds <= _SHARE_FOR_ONE * self._clock.seconds
        is_small = given.elements * elements <= (MAX_ELEMENTS if is_realistic else _CHEAP_ELEMENTS)
        return is_quick and (is_small or elements <= 1)

    def _growth(self, dim: str, size: int) -> tuple[float, float]:
        """Of the time and the largest tensor, against the given size, by a power law through the sizes below."""
        valid = self._valid(dim)
        given, top = valid[self._given[dim]], min((each for each in valid if each >= size), default=max(valid))
        lower = max((each for each in valid if 0 < 2 * each <= top), default=0)
        power = math.log(valid[top].elements / valid[lower].elements, top / lower) if lower else 2.0
        factor = max(1.0, size / max(top, 1)) ** min(max(power, 1.0), 3.0)
        return factor * valid[top].seconds / given.seconds, factor * valid[top].elements / given.elements

    def _node_by_node(self, dim: str, size: int) -> None:
        given, valid = self._given[dim], self._valid(dim)
        if size <= max(valid) or len(valid) < 2:
            return
        other = min(valid.keys() - {given}, key=lambda each: abs(each - 2 * given))
        with suppress(OrtdiffError):
            runs = {each: self._variations.sized({dim: each}).feeds for each in (given, other)}
            for alone in nodes_alone(self._model, runs, self._clock.check):
                known = set(self._seen.found)
                for cause in self._causes_alone(alone, dim, size) - known:
                    self._narrow(cause, dim, partial(self._shows_alone, cause, alone, dim))
            self.reached_alone[dim] = size

    def _shows_alone(self, cause: Cause, alone: Alone, dim: str, size: int) -> bool:
        return self._shown_alone[cause].setdefault(size, cause in self._causes_alone(alone, dim, size))

    def _causes_alone(self, alone: Alone, dim: str, size: int) -> frozenset[Cause]:
        feeds = alone.feeds(size)
        trial = feeds and self._seen.attempt(
            Attempt(self._variations.sized({dim: size}), dim, size, (alone.model, feeds))
        )
        for cause in trial.causes if trial else ():
            self._shown_alone[cause][size] = True
        return trial.causes if trial else frozenset()
