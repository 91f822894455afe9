"""From a graph that has failed to what its defect needs: repeat it alone, drop its choices, vary those that stay."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ortdiff.hunt.clock import Clock
from ortdiff.hunt.defect import Form
from ortdiff.hunt.draw import Unsuitable
from ortdiff.hunt.examine import Failure, examine
from ortdiff.hunt.sketch import Scope, Sketch, beside, build
from ortdiff.hunts import NEAR_COPY, Chosen, Need
from ortdiff.minimise import fewest, least
from ortdiff.targets.base import Target

_EARLIER_TRIED = 4  # graphs whose shader a failure may have been given
_MOST_TRIES = 60
_MOST_VALUES = 8  # of one choice


class Investigation:
    """`best` is always a failure that has repeated on a fresh target, so the clock may end it anywhere."""

    def __init__(self, failure: Failure, target: Target, scope: Scope, clock: Clock) -> None:
        self.best, self._target, self._scope, self._clock = failure, target, scope, clock
        self._seen: dict[str, Failure | None] = {}
        self._is_strict = len(failure.drawn.nodes) > 1  # every try starts afresh, which costs a restart

    def repeats(self, earlier: Sequence[Sketch]) -> bool:
        """Alone, or else beside one of the graphs that ran `earlier`."""
        sketch = self.best.drawn.sketch
        own = {name: value for name, value in sketch.choices.items() if not name.startswith(NEAR_COPY)}
        copy = {name.removeprefix(NEAR_COPY): value for name, value in sketch.choices.items() if name not in own}
        halves = [replace(sketch, choices=own), replace(sketch, choices=own | copy, seed=sketch.seed + 1)]
        alike = sorted(earlier, key=lambda other: len(other.choices.items() ^ own.items()))
        for candidate in [
            *halves * bool(copy),
            sketch,
            *(beside(sketch, build(other, self._scope)) for other in alike[:_EARLIER_TRIED]),
        ]:
            if found := self.shown(candidate, afresh=True):
                self.best, self._is_strict = found, len(found.drawn.nodes) > 1
                return True
        return False

    def shrink(self) -> None:
        smallest = self._smallest()
        confirmed = smallest if smallest is self.best else self.shown(smallest.drawn.sketch, afresh=True)
        if confirmed:
            self.best = confirmed
        else:  # one try has left something behind for the next
            self._is_strict, self._seen = True, {}
            self.best = self._smallest()

    def needs(self, *, tries_values: bool = True) -> Form:
        drawn, needs = self.best.drawn, []
        for name, value in drawn.sketch.choices.items():
            values: Sequence[Chosen] = [value]
            if tries_values and name not in drawn.sizes and not name.startswith(NEAR_COPY):
                others = [each for each in drawn.offered[name][1:] if each != value][:_MOST_VALUES]
                shows = [value, *(each for each in others if self.shown(drawn.sketch.changed(**{name: each})))]
                values = [each for each in drawn.offered[name] if each in shows]
            needs.append(Need(name, tuple(values), name in drawn.sizes))
        return tuple(needs)

    def settle(self, form: Form) -> None:
        """On the first of the values that show it, so that the example does not depend on the seed."""
        first = self.best.drawn.sketch.changed(**{need.name: need.values[0] for need in form})
        if first != self.best.drawn.sketch and (found := self.shown(first, afresh=True)):
            self.best = found

    def is_luck(self) -> bool:
        """Ordinary values show it, but only these."""
        sketch = self.best.drawn.sketch
        return not (
            self.best.is_error or "values" in sketch.choices or self.shown(replace(sketch, seed=sketch.seed + 2))
        )

    def ops_among(self, ops: Sequence[str]) -> tuple[str, ...]:
        """Those that share the kernel. What takes special values is one op's formula."""
        sketch = self.best.drawn.sketch
        others = [] if "values" in sketch.choices else [op for op in ops if op != sketch.op]
        return sketch.op, *(op for op in others if self.shown(replace(sketch, op=op)))

    def shown(self, sketch: Sketch, *, afresh: bool = False) -> Failure | None:
        """The same symptom."""
        self._clock.check()
        with suppress(Unsuitable):
            drawn = build(sketch, self._scope)
            if (key := repr(drawn.sketch)) not in self._seen or afresh:
                if afresh or self._is_strict:
                    self._target.reset()
                self._seen[key] = examine(drawn, self._target, is_thorough=afresh).failure
            if (found := self._seen[key]) and found.symptom == self.best.symptom:
                return found
        return None

    def _smallest(self) -> Failure:
        smallest = self.best

        def keeps(sketch: Sketch) -> bool:
            nonlocal smallest
            found = self.shown(sketch)
            smallest = found or smallest
            if found and (self._is_strict or found.is_error) and not found.drawn.has_neighbours:
                self.best = found  # a target that has failed is restarted, and no neighbour can be to blame
            return found is not None

        def drop_choices() -> None:
            start = smallest.drawn.sketch
            fewest(list(start.choices), lambda names: keeps(start.keeping(names)), _MOST_TRIES)

        def lower(name: str) -> None:
            start, (plain, *others) = smallest.drawn.sketch, smallest.drawn.offered[name]
            size = int(start.choices[name])
            rungs = [*sorted(int(each) for each in others if int(plain) < int(each) < size), size]
            rung = least(-1, len(rungs) - 1, lambda place: keeps(start.changed(**{name: rungs[place]})))
            if rung and not smallest.is_error:  # the very limit hints at the cause; an error names it
                least(rungs[rung - 1], rungs[rung], lambda size: keeps(start.changed(**{name: size})), [rungs[rung]])

        def add_choices() -> None:
            """From the plainest graph up, so that few tries throw and cost a restart."""
            start, needed = smallest.drawn.sketch, list[str]()
            names = list(start.choices)

            def shows(count: int) -> bool:
                return keeps(start.keeping([*needed, *names[:count]]))

            while count := least(-1, len(names), shows, range(len(names) + 1)):
                needed.append(names[count - 1])
                names = names[: count - 1]

        (add_choices if smallest.is_error else drop_choices)()
        dropped = smallest
        for name in dropped.drawn.sketch.choices:
            if name in smallest.drawn.sizes and name in smallest.drawn.sketch.choices:
                lower(name)
        if smallest is not dropped and not smallest.is_error:
            drop_choices()
        return smallest
