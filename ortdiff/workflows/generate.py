"""`--generate`: compare the prompt as any run does, then decode, and compare the steps that go wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortdiff.model.companions import find
from ortdiff.model.graph import Value
from ortdiff.model.inputs import Inputs, SpecialTokens, Tokenizer
from ortdiff.model.inputs.media import ENCODER_STATES
from ortdiff.model.inputs.save import add_inputs
from ortdiff.model.inputs.stepping import Decoder, Feeds
from ortdiff.observe.cases import Case
from ortdiff.results import Comparison, Generation
from ortdiff.search.facts import Explained
from ortdiff.search.generation import Plan, generate
from ortdiff.targets.base import Target
from ortdiff.verdict.merge import Checked
from ortdiff.workflows.compare import Job, check, checking, concluded
from ortdiff.workflows.generate_encoder import Encoder

_HOW_TO_FIX = "`ortdiff fix` needs the step that went wrong: --save-inputs FOLDER saves it, and its --inputs reads it."


def run_generation(job: Job, inputs: Inputs) -> Comparison:
    steps = job.options.generate or 1
    decoders, encoder = (Decoder(job.model, steps), Decoder(job.shipped_model, steps)), Encoder.of(job)
    if encoder:
        job = replace(job, input_sets=list(map(encoder.exact, job.input_sets, inputs.encoder_sets)))
    with checking(job) as (parts, targets):
        work = _Generating(job, decoders, parts, targets)
        generations = [work.decode(number, encoder, feeds) for number, feeds in enumerate(inputs.encoder_sets)]
    if (folder := job.options.save_inputs) and folder.is_dir():
        add_inputs(work.steps, folder)
    told = max(generations, key=lambda each: (each.is_wrong, each.first_difference is not None))
    return replace(concluded(job, work.parts), generation=_with_texts(told, job.model.path), later_sets=work.labels)


class _Generating:
    """Of the default pair, the runtime decodes, since that is what users get."""

    def __init__(
        self, job: Job, decoders: tuple[Decoder, Decoder], parts: Sequence[Checked], targets: Sequence[Target]
    ) -> None:
        self._job, self._decoders, self._targets, self._target = job, decoders, targets, targets[-1]
        self._place = len(targets) - 1
        self._prompts = parts[self._place].sets
        self.parts = list(parts)
        self.steps: list[dict[str, Value]] = []  # the feeds of those that were compared node by node
        self.labels: list[str] = []  # of the sets that were compared after the user's

    def decode(self, number: int, encoder: Encoder | None, encoder_feeds: Feeds) -> Generation:
        job, prompt = self._job, self._prompts[number]
        shipment, is_doomed = prompt.run.shipment, False
        if encoder and encoder_feeds:
            states, is_doomed = self._encode(encoder, encoder_feeds, prompt.run.reference.feeds[ENCODER_STATES])
            shipment = replace(shipment, feeds={**shipment.feeds, **self._decoders[1].typed({ENCODER_STATES: states})})
        end = SpecialTokens.beside(job.model.path).end
        plan = Plan(prompt, shipment, self._decoders, job.options.generate or 1, end, is_doomed)
        result = generate(plan, self._target, self._compare)
        cases = [Case(replace(finding, input_set=number), (), ()) for finding in result.findings]
        self._add(self._place, Checked(self.parts[self._place].target, cases=cases, notes=result.notes))
        return replace(result.generation, input_set=number)

    def _compare(self, sets: Mapping[str, Feeds]) -> Explained:
        self.steps += map(self._decoders[0].typed, sets.values())
        job = replace(self._job, budgets=None, input_sets=self.steps[-len(sets) :])
        checked, first = check(job, self._target), self._label(*sets)
        self._add(self._place, replace(checked, cases=_counted_from(first, checked.cases)))
        if any(case.finding.fix and case.is_harmful for case in checked.cases) and not job.second:
            self._add(self._place, Checked(checked.target, notes=[_HOW_TO_FIX]))
        if self._place and any(case.is_harmful for case in checked.cases):  # the table is our kernels'
            own = check(job, self._targets[0])
            self._add(0, replace(own, cases=_counted_from(first, own.cases)))
        return checked.sets[-1]

    def _encode(self, encoder: Encoder, feeds: Feeds, expected: Value) -> tuple[Value, bool]:
        """What the target's decoder reads, and whether that is wrong."""
        states, cases = encoder.on(self._target, feeds, expected)
        name, harmful = encoder.paths[1].name, [case for case in cases if case.is_harmful]
        counted = _counted_from(self._label(name), harmful) if harmful else []
        cases = [Case(case.finding, (), ()) for case in counted]  # their nodes are not the decoder's
        notes = [f"For the generation, {name} ran on the target too."]
        self._add(self._place, Checked(self.parts[self._place].target, cases=cases, notes=notes))
        return states, any(case.finding.kind == "output" for case in harmful)

    def _label(self, *labels: str) -> int:
        """The number of the first of these new sets."""
        self.labels += labels
        return len(self._job.input_sets) + len(self.labels) - len(labels)

    def _add(self, place: int, more: Checked) -> None:
        part = self.parts[place]
        fields = {key: [*getattr(part, key), *getattr(more, key)] for key in ("sets", "cases", "notes")}
        self.parts[place] = Checked(more.target, **fields)


def _counted_from(first: int, cases: Sequence[Case]) -> list[Case]:
    return [
        case.changed(
            input_set=None if case.finding.input_set is None else first + case.finding.input_set,
            after_sets=tuple(first + number for number in case.finding.after_sets),
        )
        for case in cases
    ]


def _with_texts(generation: Generation, model: Path | None) -> Generation:
    if find(model, "tokenizer.json") is None or not Tokenizer.is_installed():
        return generation
    decode = Tokenizer(model).decode
    texts = [decode(ids) or decode(ids, skip_special=False) for ids in (generation.reference, generation.target)]
    return replace(generation, reference_text=texts[0], target_text=texts[1])
