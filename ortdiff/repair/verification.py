"""Try a draft on the varied inputs, for as long as that is worth, and say how it did on each."""

import math
import time
from collections.abc import Iterator, Sequence

from ortdiff.repair.bench import Bench
from ortdiff.repair.changes import Change, Outcome
from ortdiff.repair.samples import Sample

# Without a deadline, the varied inputs get so many seconds, or as long as so many trials take.
SECONDS, TRIALS = 8.0, 2


def try_varied(bench: Bench, changes: Sequence[Change]) -> list[Sample]:
    """Returns those that were run: the smallest first, each if the pace so far says that it will end in time."""
    samples = sorted(bench.varied, key=lambda sample: sample.work)
    has_deadline = bench.assignment.deadline < math.inf
    until = time.monotonic() + (bench.left / 2 if has_deadline else max(SECONDS, TRIALS * bench.slowest))
    pace = bench.slowest / max(1.0, sum(sample.work for sample in bench.given))  # seconds for a unit of work

    def in_time() -> Iterator[Sample]:
        nonlocal pace
        for sample in samples:
            started = time.monotonic()
            if started + pace * sample.work < until:
                bench.tell(f"verifying with {sample.label}")
                yield sample
                pace = min(pace, (time.monotonic() - started) / max(1.0, sample.work))

    return bench.run_each(changes, in_time())


def outcomes(
    bench: Bench, samples: Sequence[Sample], changes: Sequence[Change], wide: Sequence[Change] | None
) -> dict[Sample, Outcome]:
    """`wide` are the changes with all arithmetic in float32, where some is in float16.

    Where float32 alone moves the original beyond tolerance, the outputs need only be finite, and in a model that is
    always so, near those of `wide`.
    """
    results = bench.trial(changes, "verifying again", samples=samples).results if samples else {}
    found: dict[Sample, Outcome] = {sample: "right" if result.passes else "wrong" for sample, result in results.items()}
    finite = [sample for sample, result in results.items() if not result.passes and sample.is_finite(result)]
    if any(each.floors for each in bench.given):
        if finite and wide is not None:
            others = bench.trial(wide, "verifying against float32 arithmetic", samples=finite).results
            finite = [sample for sample in finite if sample.is_near(results[sample], others[sample])]
        return found | dict.fromkeys(finite, "unstable")
    if finite and bench.assignment.to in ("float16", "float16-weights"):
        originals = bench.trial([], "verifying against the original", samples=finite).results
        return found | {sample: "unstable" for sample in finite if sample.is_unstable(originals[sample])}
    return found
