"""A hunt without a model: draw graphs until time is up, and make one defect of all the failures that share a cause."""

import itertools
import math
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Remark
from ortdiff.hunt.clock import Clock, TimeIsUp
from ortdiff.hunt.defect import Defect, Form
from ortdiff.hunt.draw import Recipe, Unsuitable
from ortdiff.hunt.examine import Failure, Fate, examine
from ortdiff.hunt.investigate import Investigation
from ortdiff.hunt.sketch import Drawn, Scope, Sketch, build
from ortdiff.hunts import KeptDefect, Need
from ortdiff.targets.base import Target

_DRAWS = 20  # for one graph, until its choices fit together
_REMEMBERED = 500  # graphs, after which a target is restarted, so that its shaders do not pile up
_SHARE_FOR_EXPLORING, _SHRINKING_FIRST_FROM = 0.7, 0.7  # of one thread's time
_SHARE_FOR_AN_ERROR = 0.03  # of the time, after which no other values of its choices are tried
_PAST_A_KNOWN_ERROR = 0.1  # the share of the graphs with what it needs that run all the same


class Campaign:
    """Each target works in a thread of its own. The seed alone decides which graphs are drawn."""

    def __init__(
        self,
        subjects: Sequence[tuple[Recipe, str]],
        scope: Scope,
        seed: int,
        clock: Clock,
        remarks_on: Callable[[Failure, Target], tuple[Remark, ...]],
        tell: Callable[["Campaign"], object],
    ) -> None:
        self._subjects, self._scope, self._seed, self._clock = subjects, scope, seed, clock
        self._remarks_on, self._tell = remarks_on, tell
        self._lock = threading.RLock()
        self._cards = enumerate(self._deal())
        self._suspects: list[tuple[Failure, list[Sketch]]] = []  # each with the graphs of its op that ran before it
        self._open: set[tuple[str, str]] = set()  # the kinds of failure of which one is being repeated or shrunk
        self._unshrunk: list[Defect] = []
        self._seconds_exploring = 0.0  # of all threads
        self.defects: list[Defect] = []
        self.fates: defaultdict[Fate, Counter[str]] = defaultdict(Counter)
        self.tried = 0
        self.breakdowns: list[OrtdiffError] = []
        self.unrepeated: Counter[str] = Counter()

    def recall(self, kept: KeptDefect, target: Target) -> bool:
        """Whether an earlier hunt's defect is still there."""
        with suppress(Unsuitable):
            drawn = build(Sketch(kept.recipe, kept.ops[0], kept.choices, kept.seed), self._scope)
            target.reset()
            if (failure := examine(drawn, target).failure) and failure.rule == kept.rule:
                self.defects.append(defect := Defect(failure, kept.ops, [kept.needs], kept.is_shrunk, kept.name))
                if kept.is_shrunk:
                    defect.remarks = self._remarks_on(failure, target)
                else:
                    self._open.add(_kind(failure))
                    self._unshrunk.append(defect)
                return True
        return False

    def work(self, target: Target) -> None:
        """Until time is up, and then until no failure is left that may be a new defect."""
        earlier: list[Sketch] = []
        try:
            while not self._clock.is_interrupted:
                self._tell(self)
                started = self._clock.elapsed
                if suspect := self._next_suspect():
                    self._investigate(*suspect, target)
                elif defect := self._next_to_shrink():
                    self._shrink(defect, target)
                elif self._clock.is_up and self.tried:  # a slow start still gets one graph
                    return
                elif drawn := self._draw():
                    self._explore(drawn, earlier, target)
                    self._seconds_exploring += self._clock.elapsed - started
        except OrtdiffError as error:  # the target no longer works; what has been found still holds
            self.breakdowns.append(error)

    @property
    def unexplained(self) -> list[str]:
        """The ops of the graphs that failed in a new way, and that an interruption has kept from being repeated."""
        return sorted({each.drawn.sketch.op for each, _ in self._suspects if not self._is_familiar(each)})

    def _deal(self) -> Iterator[tuple[Recipe, str]]:
        """Every op has its turn before any has many."""
        chance = random.Random(self._seed)
        deck = [each for each in self._subjects for _ in range(max(1, 2 * each[0].weight // len(each[0].ops)))]
        return itertools.chain.from_iterable(chance.sample(deck, len(deck)) for _ in itertools.count())

    def _draw(self) -> Drawn | None:
        with self._lock:
            number, (recipe, op) = next(self._cards)
        chance = random.Random(f"{self._seed} {number}")
        for _ in range(_DRAWS):
            with suppress(Unsuitable):
                drawn = build(Sketch(recipe.name, op, {}, chance.randrange(2**31)), self._scope, chance)
                errors = (defect for defect in self.defects if defect.failure.is_error and defect.is_shrunk)
                is_doomed = any(defect.triggers_in(drawn.sketch) is not None for defect in errors)
                return None if is_doomed and chance.random() > _PAST_A_KNOWN_ERROR else drawn  # it costs a restart
        return None

    def _explore(self, drawn: Drawn, earlier: list[Sketch], target: Target) -> None:
        if len(earlier) == _REMEMBERED:
            earlier.clear()
            target.reset()
        examined, op = examine(drawn, target), drawn.sketch.op
        with self._lock:
            self.tried += 1
            self.fates[examined.fate][op] += 1
            if examined.failure:
                self._suspects.append((examined.failure, [each for each in earlier if each.op == op]))
        earlier.append(drawn.sketch)

    def _next_suspect(self) -> tuple[Failure, list[Sketch]] | None:
        """Not one that a failure ahead of it may explain."""
        with self._lock:
            for failure, earlier in self._suspects:
                if _kind(failure) not in self._open and not (self._clock.is_up and self._is_familiar(failure)):
                    self._open.add(_kind(failure))
                    return failure, earlier
        return None

    def _is_familiar(self, failure: Failure) -> bool:
        return any(known.is_like(failure) for known in self.defects)

    def _next_to_shrink(self) -> Defect | None:
        """Shrinking must not crowd out the search. An error comes last: each try costs a restart, and it says much."""
        elapsed = self._clock.elapsed
        is_late = self._clock.is_up or elapsed > _SHRINKING_FIRST_FROM * self._clock.seconds
        with self._lock:
            if not self._unshrunk or (self._seconds_exploring < _SHARE_FOR_EXPLORING * elapsed and not is_late):
                return None
            self._unshrunk.sort(key=lambda defect: defect.failure.is_error)
            return self._unshrunk.pop(0)

    def _investigate(self, failure: Failure, earlier: Sequence[Sketch], target: Target) -> None:
        inquiry = Investigation(failure, target, self._scope, Clock(math.inf))
        is_new = self._is_new(inquiry)
        repeats = is_new and inquiry.repeats(earlier)
        with self._lock:
            self._suspects = [each for each in self._suspects if each[0] is not failure]
            if repeats:
                defect = Defect(inquiry.best, (failure.drawn.sketch.op,), [inquiry.needs(tries_values=False)])
                self.defects += [defect] * (not self._is_familiar(failure))  # a later one must first be shrunk
                self._unshrunk.append(defect)
            else:
                may_be_a_neighbours = failure.is_error and failure.drawn.has_neighbours
                self.unrepeated.update([failure.drawn.sketch.op] * (is_new and not may_be_a_neighbours))
                self._open.discard(_kind(failure))

    def _shrink(self, defect: Defect, target: Target) -> None:
        inquiry = Investigation(defect.failure, target, self._scope, self._clock)
        started = self._clock.elapsed
        siblings = [op for recipe, op in self._subjects if recipe.name == defect.failure.drawn.sketch.recipe]
        with suppress(TimeIsUp):
            try:
                inquiry.shrink()
            finally:
                defect.failure, defect.forms = inquiry.best, [inquiry.needs(tries_values=False)]
            # A defect of special values also shows among ordinary ones, if there are enough of them.
            luck = (Need("values", ("normal",)),) * inquiry.is_luck()
            if not self._is_merged(defect, defect.forms[0] + luck):
                self.defects += [defect] * (defect not in self.defects)
                defect.is_shrunk = True
                defect.ops = inquiry.ops_among(siblings)
                if (
                    not defect.failure.is_error
                    or self._clock.elapsed < started + _SHARE_FOR_AN_ERROR * self._clock.seconds
                ):
                    defect.forms[0] = inquiry.needs()
                    inquiry.settle(defect.forms[0])
                    defect.failure = inquiry.best
        self._open.discard(_kind(defect.failure))
        if defect in self.defects and not self._clock.is_interrupted:
            defect.remarks = self._remarks_on(defect.failure, target)

    def _is_new(self, inquiry: Investigation) -> bool:
        """Whether it still fails without what the known defects need. It goes on without that."""
        known = [defect for defect in self.defects if defect.is_like(inquiry.best)]
        if known and inquiry.best.is_error:
            return False
        while True:
            sketch = inquiry.best.drawn.sketch
            triggers = next((found for each in known if (found := each.triggers_in(sketch)) is not None), None)
            if triggers is None:
                return True
            without = replace(sketch, choices={k: value for k, value in sketch.choices.items() if k not in triggers})
            if not triggers or not (rest := inquiry.shown(without)):
                return False
            inquiry.best = rest

    def _is_merged(self, defect: Defect, form: Form) -> bool:
        for known in self.defects:
            if known is not defect and known.is_shrunk and known.is_shown_by(defect.failure, form):
                known.forms.append(form)
                if defect in self.defects and not defect.kept_name:
                    self.defects.remove(defect)
                return True
        return False


def _kind(failure: Failure) -> tuple[str, str]:
    return failure.drawn.sketch.recipe, failure.symptom
