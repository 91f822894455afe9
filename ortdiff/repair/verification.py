"""Try a draft on the varied inputs, and say how it did on each."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence

from ortdiff.judge.floor import are_slight
from ortdiff.lab.experiment import Result
from ortdiff.repair.bench import Bench
from ortdiff.repair.changes import Change, Outcome
from ortdiff.repair.samples import Sample


def verify(
    bench: Bench, changes: Sequence[Change], wide: Sequence[Change] | None, answered: Collection[Sample]
) -> dict[Sample, Outcome]:
    """Of the varied sets that were run. `wide` are the changes with all arithmetic in float32, if these have less.

    Then it ends at the first set that is wrong and not `answered` yet, since the search will go on with that one.
    """
    is_brief, lost = wide is not None and not any(each.floors for each in bench.given), list[Sample]()

    def goes_on() -> bool:
        ran = [each for each in bench.varied if bench.has_run(changes, each) and each not in (*answered, *lost)]
        return not is_brief or bench.trial(changes, "verifying", samples=ran).passes

    while True:
        has_run_more = bench.run_each(changes, _in_time(bench, changes, goes_on))
        samples = [sample for sample in bench.varied if bench.has_run(changes, sample)]
        lost += _hold_to_float32(bench, [each for each in samples if each not in lost], changes, wide)
        trial = bench.trial(changes, "verifying", samples=samples)
        bench.add_milder(trial.failing)
        if not has_run_more or len(samples) == len(bench.varied):
            return {sample: _outcome(sample, result, lost) for sample, result in trial.results.items()}


def _outcome(sample: Sample, result: Result, lost: Sequence[Sample]) -> Outcome:
    if sample in lost:
        return "unstable"
    return "wrong" if not result.passes else "unstable" if sample.in_float32 else "right"


def _in_time(bench: Bench, changes: Sequence[Change], goes_on: Callable[[], bool]) -> Iterator[Sample]:
    """The largest first, which fail most often. With a deadline the smallest, as long as they will end in time."""
    until = time.monotonic() + bench.left / 2
    pace = bench.slowest / max(1.0, sum(sample.work for sample in bench.given))  # seconds for a unit of work
    for sample in sorted(bench.varied, key=lambda sample: sample.work, reverse=until == math.inf):
        started = time.monotonic()
        if not bench.has_run(changes, sample) and started + pace * sample.work < until and goes_on():
            bench.tell(f"verifying with {sample.label}")
            yield sample
            pace = min(pace, (time.monotonic() - started) / max(1.0, sample.work))


def _hold_to_float32(
    bench: Bench, samples: Sequence[Sample], changes: Sequence[Change], wide: Sequence[Change] | None
) -> list[Sample]:
    """Where noise takes float32 beyond tolerance too, drafts are from now on held to what float32 gives.

    Returns the sets that can show no more than that the draft is finite: the model is stable on the given ones, and
    on these the original itself is far off.
    """
    results = bench.trial(changes, "verifying", samples=samples).results
    doubtful = [sample for sample, result in results.items() if not result.passes and sample.is_finite(result)]
    if any(each.floors for each in bench.given):
        others = bench.trial(wide or changes, "verifying against float32", samples=doubtful)
        for sample, result in others.results.items():
            sample.in_float32 = sample.in_float32 or (result if sample.is_finite(result) else None)
        return []
    lost = []
    if bench.assignment.to in ("float16", "float16-weights"):
        for sample, original in bench.trial([], "verifying against the original", samples=doubtful).results.items():
            if original.assessment and sample.is_unstable(original):
                if are_slight(original.assessment):
                    sample.in_float32 = original
                else:
                    lost.append(sample)
    return lost
