"""Try a draft on the varied inputs, for as long as that is worth, and say how it did on each."""

import math
import time
from collections.abc import Iterator, Sequence

from ortdiff.lab.experiment import Result
from ortdiff.repair.bench import Bench
from ortdiff.repair.changes import Change, Outcome
from ortdiff.repair.samples import Sample

# Without a deadline, the varied inputs get so many seconds, or as long as so many trials take.
SECONDS, TRIALS = 8.0, 2
# A float16 sum of 256 terms errs this many times as much as the rounding of its weights does.
ARITHMETIC_FACTOR = 16


def try_varied(bench: Bench, changes: Sequence[Change]) -> list[Sample]:
    """Returns those that were run: the smallest first, each if the pace so far says that it will end in time."""
    samples = sorted(bench.varied, key=lambda sample: sample.work)
    has_deadline = bench.assignment.deadline < math.inf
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

    return bench.run_each(changes, in_time())


def outcomes(
    bench: Bench, samples: Sequence[Sample], changes: Sequence[Change], wide: Sequence[Change] | None
) -> dict[Sample, Outcome]:
    """`wide` are the changes with all arithmetic in float32, where some is in float16."""
    results = bench.trial(changes, "verifying again", samples=samples).results if samples else {}
    found: dict[Sample, Outcome] = {sample: "right" if result.passes else "wrong" for sample, result in results.items()}
    finite = [sample for sample, result in results.items() if not result.passes and sample.is_finite(result)]
    is_unstable = any(each.floors for each in bench.given)
    if wide is None or not finite:
        return found | dict.fromkeys(finite if is_unstable else (), "unstable")
    others = bench.trial(wide, "verifying against float32 arithmetic", samples=finite).results
    if is_unstable:
        return found | {sample: "unstable" for sample in finite if sample.is_near(results[sample], others[sample])}
    strained = [each for each in finite if bench.assignment.to and _is_sensitive(each, results[each], others[each])]
    # Where the original fails too, the runtime may be at fault.
    doubtful = [sample for sample in strained if not others[sample].passes]
    failing = bench.trial([], "verifying against the original", samples=doubtful).failing if doubtful else []
    return found | {sample: "sensitive" for sample in strained if sample not in failing}


def _is_sensitive(sample: Sample, result: Result, wide: Result) -> bool:
    """The rounded weights alone take much of the tolerance there, and the arithmetic adds no more than usual.

    Only a model in float32 throughout would do for such an input, which is an extreme that nobody has asked for.
    """
    is_strained = wide.assessment is not None and not sample.standard.is_close(wide.outputs)
    return is_strained and result.error() <= ARITHMETIC_FACTOR * wide.error() < math.inf
