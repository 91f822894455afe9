"""Try a draft on the varied inputs, for as long as that is worth, and say how it did on each."""

import time
from collections.abc import Iterator, Sequence

from ortdiff.lab.experiment import Result
from ortdiff.repair.bench import Bench
from ortdiff.repair.changes import Change, Outcome
from ortdiff.repair.samples import Sample

# Without a deadline, the varied inputs get so many seconds, or as long as so many trials take.
SECONDS, TRIALS = 8.0, 2


def try_varied(bench: Bench, changes: Sequence[Change]) -> dict[Sample, Result]:
    """The smallest first, and each only if the pace so far says that it will end in time."""
    samples = sorted(bench.varied, key=lambda sample: sample.work)
    has_deadline = bench.assignment.deadline < float("inf")
    until = time.monotonic() + (bench.left / 2 if has_deadline else max(SECONDS, TRIALS * bench.slowest))
    pace = bench.slowest / sum(sample.work for sample in bench.given) if samples else 0.0  # seconds for a unit of work

    def in_time() -> Iterator[Sample]:
        nonlocal pace
        for sample in samples:
            started = time.monotonic()
            if started + pace * sample.work < until:
                bench.tell(f"verifying with {sample.label}")
                yield sample
                pace = min(pace, (time.monotonic() - started) / max(1.0, sample.work))

    return dict(bench.each(changes, in_time()))


def outcome(bench: Bench, sample: Sample, changes: Sequence[Change], wide: Sequence[Change] | None) -> Outcome:
    """`wide` are the changes with all arithmetic in float32, where some is in float16.

    Float32 alone moves an unstable model's outputs beyond tolerance. They must be finite, and near those of `wide`.
    """
    result = bench.trial(changes, f"verifying again with {sample.label}", samples=[sample]).results[sample]
    if result.passes:
        return "right"
    if not result.assessment or not any(each.floors for each in bench.given) or sample.has_stray_nan(result):
        return "wrong"
    if wide is None:
        return "unstable"
    other = bench.trial(wide, f"trying float32 with {sample.label}", samples=[sample]).results[sample]
    return "unstable" if sample.is_near(result, other) else "wrong"
