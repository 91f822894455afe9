"""Decode on both sides, and find the first step that is really wrong.

The target first follows the reference's tokens to the end, so that every step's logits can be compared. Only a step
that is beyond tolerance costs more: a comparison node by node, and then the experiments of `earlier_steps`.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ortdiff.errors import CannotRun, TargetFailed
from ortdiff.evidence import Diverged
from ortdiff.findings import Finding
from ortdiff.judge.tokens import Logits, StepStandard
from ortdiff.model.graph import Array, Value, tensor
from ortdiff.model.inputs.stepping import Decoder, Feeds
from ortdiff.observe.decoding import ReferenceSide, Step, TargetSide
from ortdiff.observe.failures import brief
from ortdiff.observe.run import Shipment
from ortdiff.results import FarPosition, Generation, NearTie
from ortdiff.search.earlier_steps import History
from ortdiff.search.facts import Explained
from ortdiff.search.floor import lossy_nodes
from ortdiff.targets.base import Target
from ortdiff.text import counted

_SUDDEN = 10  # times the first step's error: such a step is compared node by node, though it is within tolerance

# Compares node by node: the feeds by their labels, in order on one session. It explains the last of them.
Compare = Callable[[dict[str, Feeds]], Explained]


@dataclass(frozen=True)
class Plan:
    prompt: Explained
    shipment: Shipment  # the target's first step
    decoders: tuple[Decoder, Decoder]  # the reference's and the target's
    steps: int
    end: Collection[int]  # the tokens that end a text
    is_doomed: bool = False  # the encoder is wrong, so no other cause is looked for


@dataclass
class Generated:
    generation: Generation
    findings: list[Finding] = field(default_factory=list)  # that no comparison node by node has made
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Record:
    """A step that both sides took."""

    tokens: Array  # the target's
    margins: Array
    distance: float | None
    assessed: Logits
    is_close: bool


def generate(plan: Plan, target: Target, compare: Compare) -> Generated:
    with ReferenceSide(plan.prompt.run.reference, plan.decoders[0]) as reference:
        return _Search(plan, reference, target, compare).run()


def token_label(step: int) -> str:
    return f"generated token {step + 1:,}"


class _Search:
    def __init__(self, plan: Plan, reference: ReferenceSide, target: Target, compare: Compare) -> None:
        self._plan, self._reference, self._target, self._compare = plan, reference, target, compare
        self._logits = reference.decoder.logits
        self._count = min(plan.steps, reference.decoder.room(reference.shipment.feeds) or plan.steps)
        self._standard = StepStandard(plan.prompt.run.standard, self._logits, bool(lossy_nodes(plan.prompt.run)))
        self._add_draws(plan.prompt)
        self._has_compared = False  # a later step, node by node
        self._chosen: list[Array] = []  # by the reference
        self._live: list[Array] = []  # at each step, the texts that have not ended
        self._records: list[_Record] = []
        self._failure = ""  # at the step after the last record
        self._far: tuple[Feeds, Logits | None] | None = None
        self._findings: list[Finding] = []
        self._notes: list[str] = []
        self._history = History(
            plan.prompt, reference, self._target_side, self._standard, self._chosen, self._live, target
        )

    def run(self) -> Generated:
        self._decode()
        wrong = next((step for step in range(len(self._chosen)) if self._fails(step) and self._is_wrong(step)), None)
        if wrong is not None:
            return Generated(self._told(wrong, None), self._findings, self._notes)
        self._look_at_sudden_error()
        return Generated(self._told(None, self._judge_far()), notes=self._notes)

    def _target_side(self, holds_cache: bool = True) -> TargetSide:
        return TargetSide(self._plan.shipment, self._plan.decoders[1], self._target, holds_cache=holds_cache)

    def _decode(self) -> None:
        plan, reference, progress = self._plan, self._reference, self._plan.prompt.run.ledger.requests.progress
        with self._target_side() as side:
            theirs, second = side.steps(self._chosen), dict[str, Value]()
            for number, own in enumerate(islice(reference.steps(), self._count)):
                progress("generating", number, self._count)
                self._live.append(self._still_live() if number else np.ones(len(own.rows), bool))
                try:
                    self._records += [] if self._failure else [self._record(own, next(theirs))]
                except TargetFailed as failure:
                    self._failure = brief(str(failure)) or "no reason was given"
                self._chosen.append(own.tokens)
                second = second or reference.after(own, own.tokens)
                if not self._still_live().any():
                    break
            else:
                if self._count < plan.steps:
                    self._notes.append(f"The model's context is full after {counted(self._count, 'new token')}.")
            if not self._failure:
                self._probe_far(side, second)

    def _still_live(self) -> Array:
        return np.asarray(self._live[-1] & ~np.isin(self._chosen[-1], list(self._plan.end)))

    def _record(self, own: Step, theirs: Step) -> _Record:
        if theirs.rows.shape != own.rows.shape:
            raise TargetFailed(f"the logits have the shape {list(theirs.rows.shape)}, not {list(own.rows.shape)}")
        pair = theirs.rows[self._live[-1]], own.rows[self._live[-1]]
        assessed = last = self._standard.assess(*pair)
        if not self._records:
            assessed = self._standard.assess_prompt(tensor(theirs.outputs[self._plan.decoders[1].logits]))
        margins = own.rows.max(-1) - own.rows[np.arange(len(own.rows)), theirs.tokens]
        return _Record(theirs.tokens, margins, last.departure.distance, assessed, self._standard.is_close(*pair))

    def _fails(self, step: int) -> bool:
        if step >= len(self._records):
            return True
        same = [
            (record.tokens == own)[live]
            for record, own, live in zip(self._records, self._chosen, self._live, strict=False)
        ]
        return self._standard.fails(self._records[step].assessed, float(np.concatenate(same).mean()))

    def _is_wrong(self, step: int) -> bool:
        """Whether a step that is beyond tolerance stays so. If it does, a finding says why."""
        if self._plan.is_doomed:
            return True
        record = self._records[step] if step < len(self._records) else None
        explained = self._compare_step(step) if step else self._plan.prompt
        if self._spoils_logits(explained):
            return True
        if any(case.finding.kind == "reference" for case in explained.cases):
            return False  # it is the CPU that is off at this step
        if record and record.distance is not None:
            self._history.measure_floor(step, record.assessed)
            if not self._fails(step):
                return False
        sequence = self._history.first_wrong_sequence(step)
        if sequence and _is_spoiled(self._compare({token_label(at): feeds for at, feeds in sequence.items()})):
            return True
        rule = "fault/carried-cache" if self._history.is_right_from_host(step) else "output/generation"
        name, distance = self._plan.prompt.run.standard.outputs[self._logits].name, record and record.distance
        evidence = Diverged(step + 1, distance or None, "" if record else self._failure)
        self._findings.append(Finding(rule, (), evidence, tensor=name, size=distance or 1.0, target=self._target.name))
        return True

    def _compare_step(self, step: int) -> Explained:
        explained, self._has_compared = self._compare({token_label(step): self._history.feeds(step)}), True
        self._add_draws(explained)
        return explained

    def _add_draws(self, explained: Explained) -> None:
        if (floor := explained.facts.floors.get(self._logits)) and not self._spoils_logits(explained):
            self._standard.add_draws(floor.draws)

    def _spoils_logits(self, explained: Explained) -> bool:
        return explained.assessment is None or self._logits in explained.assessment.failing

    def _look_at_sudden_error(self) -> None:
        """A kernel that only later steps use may be wrong by less than the outputs' tolerance, or than their floor."""
        errors = {step: r.distance or 0.0 for step, r in enumerate(self._records) if step and not r.is_close}
        if not errors:
            return
        worst = max(errors, key=errors.__getitem__)
        is_admitted = self._standard.floor(self._records[worst].assessed).admits
        if not self._has_compared if is_admitted else errors[worst] > _SUDDEN * (self._records[0].distance or 0.0):
            self._compare_step(worst)

    def _probe_far(self, side: TargetSide, second: Feeds) -> None:
        for feeds in self._reference.decoder.far_steps(self._reference.shipment.feeds, second):
            try:
                expected = self._reference.step(feeds).rows
                self._far = feeds, self._standard.assess(side.step_like(feeds).rows, expected)
            except CannotRun:  # the model has no such position
                continue
            except TargetFailed:
                self._far = feeds, None
            return

    def _judge_far(self) -> FarPosition | None:
        if self._far is None:
            return None
        (feeds, assessed), decoder = self._far, self._reference.decoder
        position, is_wrong = decoder.position(feeds), assessed is None or self._standard.fails(assessed, agreeing=1.0)
        is_wrong = is_wrong and self._spoils_logits(self._compare({f"position {position:,}": feeds}))
        return FarPosition(position, assessed.departure.distance if assessed else None, is_wrong)

    def _told(self, wrong: int | None, far: FarPosition | None) -> Generation:
        """Of the text that parts first."""
        theirs = [record.tokens for record in self._records] if wrong is None else self._left_alone(wrong)
        texts = [
            (self._text(self._chosen, row, 0), self._text(theirs, row, len(theirs) if wrong is None else wrong))
            for row in range(len(self._chosen[0]))
        ]
        texts = [(own, other[: len(own)] if wrong is None or len(own) <= wrong else other) for own, other in texts]
        differences = [_first_difference(*pair) for pair in texts]
        row = min(range(len(texts)), key=lambda row: np.inf if (at := differences[row]) is None else at)
        own, other = texts[row]
        ties = [
            NearTie(step, float(record.margins[row]))
            for step, record in enumerate(self._records[:wrong][: len(own)])
            if record.tokens[row] != own[step]
        ]
        errors = [record.distance for record in self._records] + [None] * bool(self._failure)
        return Generation(own, other, differences[row], errors, wrong, ties, far=far, on=self._target.name, row=row)

    def _left_alone(self, wrong: int) -> list[Array]:
        """The target's tokens when it goes its own way from the first wrong step, as it does for its users."""
        tokens = [record.tokens for record in self._records]
        if self._failure or all(map(np.array_equal, tokens[wrong:], self._chosen[wrong:])):
            return tokens
        tokens, live = [], self._live[wrong].copy()
        with self._target_side() as side, suppress(TargetFailed):
            for step in islice(side.steps(self._chosen[:wrong]), self._count):
                tokens.append(step.tokens)
                live &= ~np.isin(step.tokens, list(self._plan.end)) | (len(tokens) <= wrong)
                if not live.any():
                    break
        return tokens

    def _text(self, steps: Sequence[Array], row: int, free_from: int) -> list[int]:
        """Up to the token that ends it. One that the side did not go on with ends nothing."""
        tokens = [int(step[row]) for step in steps]
        ends = (at + 1 for at, token in enumerate(tokens) if at >= free_from and token in self._plan.end)
        return tokens[: next(ends, None)]


def _is_spoiled(explained: Explained) -> bool:
    return explained.assessment is None or bool(explained.assessment.failing)


def _first_difference(own: Sequence[int], other: Sequence[int]) -> int | None:
    differing = (step for step, (one, another) in enumerate(zip(own, other, strict=False)) if one != another)
    return next(differing, None if len(own) == len(other) else min(len(own), len(other)))
