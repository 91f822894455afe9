"""Find a defect that exposing every tensor hides: it needs fusion, buffer reuse, a cached shader or an earlier run.

Each probe runs the optimised model on a fresh target, with a few tensors exposed. A tensor that is right while the
defect persists clears everything before it. One whose exposure makes it vanish lies inside the guilty group.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from ortdiff.errors import CannotRun
from ortdiff.evidence import TargetError
from ortdiff.judge import ops
from ortdiff.judge.amplifiers import amplification
from ortdiff.judge.compare import error_between, is_close
from ortdiff.judge.observation import Charge, Coarseness, Observation, charge, operands
from ortdiff.judge.ruling import judge
from ortdiff.judge.stretch import amplifier_in, track_error
from ortdiff.judge.wgsl import FLOAT16, FLOAT32
from ortdiff.lab.experiment import Whole
from ortdiff.lab.lab import Lab
from ortdiff.minimise import least
from ortdiff.model.graph import Node, Value, free_names
from ortdiff.model.piece import is_constant
from ortdiff.model.slicing import ancestors
from ortdiff.observe.cases import Case, Witness, names_of
from ortdiff.observe.cpu import narrowed
from ortdiff.observe.failures import suspects
from ortdiff.observe.line import Line
from ortdiff.observe.run import Outputs
from ortdiff.observe.schedule import scheduled, store
from ortdiff.search.cuts import choices_of_cuts
from ortdiff.search.drift import FEW
from ortdiff.targets.messages import tells_of_exhaustion

MAX_PROBES = 40
_AS_ROUNDED = 1.5  # times the walk's error: the optimised model rounds elsewhere, but no more, so it adds no defect
_SETS_TRIED_ALONE = 3
_GONE = 10  # times smaller an error


@dataclass(frozen=True)
class _Stretch:
    """One whose end is not what the CPU makes of its start."""

    nodes: list[Node]
    start: dict[str, Value]
    end: str
    fault: Charge | None  # None if rounding explains it


class Localiser:
    def __init__(self, lab: Lab, input_set: int) -> None:
        self._lab, self._number, self._run = lab, input_set, lab.runs[input_set]
        self._earlier = tuple(range(input_set))  # the sets that the defect may need
        self._model, self._reports = self._run.shipment.model, self._run.ledger.nodes
        self._probes = 0
        self._seen: Outputs = {}  # by the last probe that looked at the whole model
        self._slight = 0.0  # an error that is nothing beside the outputs'
        self._noisy: list[_Stretch] = []

    def defects(self, *, is_strict: bool) -> list[Case]:
        """They are looked for where the walk does not account for the outputs as shipped.

        If it `is_strict`, an error that is only as large as the walk's does not account for outputs that fail.
        """
        run, shipped = self._run, self._lab.shipped[self._number]
        if run.walked is None:
            return []
        if not shipped.assessment:
            return self._explain_failure(shipped.failure or "")
        outputs, standard = shipped.outputs, run.standard
        is_out = not shipped.passes and any(error_between(outputs[name], run.walked[name]) for name in outputs)
        if not is_out and (standard.is_close(outputs, run.walked) or standard.is_close(outputs)):
            return []
        if (shipped.passes or not is_strict) and not run.is_healed:
            walked = standard.assess(run.walked).error(shipped.assessment.telling)
            if shipped.error() <= _AS_ROUNDED * walked < math.inf:
                return []
        return self._explain_outputs(outputs)

    @property
    def _line(self) -> Line:
        return self._run.shipment.line

    @cached_property
    def _computing(self) -> list[Node]:
        return [node for node in self._line.nodes if not is_constant(node)]

    @cached_property
    def _measured(self) -> dict[int, float]:
        errors = {index: report.outputs[0].local_error or 0.0 for index, report in self._reports.items()}
        return {index: error for index, error in errors.items() if math.isfinite(error)}

    def _explain_outputs(self, shipped: Outputs) -> list[Case]:
        """The fault, if that is why the optimised model's outputs differ from the walk's."""
        standard, walked = self._run.standard, self._run.walked or {}

        def distance(outputs: Outputs, other: Outputs) -> float:
            pairs = ((standard.counted(name, outputs[name]), standard.counted(name, other[name])) for name in shipped)
            return max(error_between(*pair) for pair in pairs)

        def is_like(seen: Outputs, other: Outputs) -> bool:
            return bool(seen) and distance(seen, other) < self._slight

        self._slight = distance(shipped, walked) / _GONE
        spliced = [node for node in self._run.shipment.nodes if node not in self._line.positions]
        if spliced and is_like(self._probe([]), walked):
            return self._blame_branching(spliced, shipped)
        self._forget_needless_sets(lambda seen: is_like(seen, shipped))
        for cuts in choices_of_cuts(self._run):
            self._seen = seen = self._probe(cuts) if cuts else shipped
            self._noisy = self._off_stretches(seen)
            if self._noisy and self._noisy[-1].fault:
                self._seen = {}  # nothing is left to explain
                return [self._narrow(self._noisy.pop(), cuts)]
            if seen and not is_like(seen, walked):  # else these cuts made the difference vanish
                break
        return []

    def _blame_branching(self, spliced: Sequence[Node], shipped: Outputs) -> list[Case]:
        """The outputs are right once the branches stand in place of these Ifs, so the runtime's If is what is wrong."""
        stand_ins = [self._line.producers[name] for node in spliced for name in node.writes]
        cases = (self._blame(spliced, each.fault, {}) for each in self._off_stretches(shipped) if each.fault)
        return [replace(case, nodes=(*case.nodes, *stand_ins)) for case in cases]

    def drift_starts(self) -> list[Case]:
        """Where the optimised model's error grows large: the reference goes once from its own tensors, and once from
        those that were seen."""
        if not self._seen:
            return []
        line, cpu, errors = self._line, self._line.cpu, dict[str, float]()
        pure: dict[str, Value] = {**self._model.constants, **line.feeds}
        guided, starts = dict(pure), list[Case]()
        for node in scheduled(line.nodes, [pure, guided]):
            store(node, cpu.outputs_of(node, pure), pure)
            try:
                store(node, cpu.outputs_of(node, guided), guided)
            except CannotRun:
                break
            guided.update((name, self._seen[name]) for name in node.writes if name in self._seen)
            error_in, error_out = track_error(node, guided, pure, errors)
            precision = self._coarseness([node]).precision
            if found := amplification(node, operands(node.inputs, pure), error_in, error_out, precision):
                starts.append(Case.of(self._amplifier_before(node) or found))
            if len(starts) == FEW or (starts and error_out > self._slight):
                break
        return starts

    def _explain_failure(self, error: str) -> list[Case]:
        """The optimised model does not run, though every node does."""
        if tells_of_exhaustion(error):  # the node that happens to need the last byte is not to blame
            return []
        nodes = self._computing
        self._forget_needless_sets(lambda seen: not seen)

        def fails(length: int, *exposed: str) -> bool:
            return self._lab.run(Whole(self._number, self._earlier, exposed, length)).failure is not None

        position = least(0, len(nodes), fails, [guess + 1 for guess in suspects(nodes, error, ())]) - 1
        computed = {name for node in nodes for name in node.writes}
        inner = [name for name in nodes[position].reads if name in computed and not fails(position + 1, name)]
        group = [*dict.fromkeys(self._line.producers[name] for name in inner), nodes[position]]
        found = charge("fault/target-error", group, TargetError(error), "avoid-kernel", size=1.0)
        return [self._blame(group, found, {})]

    def _forget_needless_sets(self, shows: Callable[[Outputs], bool]) -> None:
        """Most defects need no earlier run, and the rest the first, which made the shader, or one of the last."""
        every = self._earlier
        singles = dict.fromkeys(every[::-1][:_SETS_TRIED_ALONE] + every[:1])
        for numbers in [(), *((number,) for number in singles)]:
            self._earlier = numbers
            if len(numbers) < len(every) and shows(self._probe([])):
                return
        self._earlier = every

    def _amplifier_before(self, node: Node) -> Charge | None:
        """If the error came to light at the end of a stretch, noise tells which node inside it blew it up."""
        for stretch in self._noisy:
            if stretch.end in node.writes and stretch.nodes != [node]:
                start = {**self._model.constants, **stretch.start}
                return amplifier_in(stretch.nodes, start, self._coarseness(stretch.nodes), self._line.cpu)
        return None

    def _coarseness(self, nodes: Sequence[Node]) -> Coarseness:
        is_half = any(name in self._run.halves for node in nodes for name in (*node.reads, *node.writes))
        return Coarseness(FLOAT16 if is_half else FLOAT32, halves=self._run.halves, measured=self._measured)

    def _probe(self, exposed: Sequence[str], length: int | None = None) -> Outputs:
        """Nothing, if the target fails."""
        self._probes += 1
        self._run.ledger.requests.progress("searching the optimised model", self._probes, MAX_PROBES)
        return self._lab.run(Whole(self._number, self._earlier, tuple(exposed), length)).outputs

    def _off_stretches(self, seen: Outputs, only: Sequence[str] = ()) -> list[_Stretch]:
        """Replays the model from each tensor that was seen, up to the first fault, or the last of `only` these."""
        line, standard, found = self._line, self._run.standard, list[_Stretch]()
        known, values = {**line.feeds, **seen}, {**self._model.constants, **line.feeds}
        left = set(only or seen).intersection(seen, line.producers)
        with suppress(CannotRun):  # the target's tensors have parted from what the rest of the model accepts
            for node in takewhile(lambda _: left, line.cpu.each(line.nodes, values)):
                if node.op in ops.SHAPE_READERS:  # a stretch need not reach back through a shape
                    known[node.outputs[0]] = values[node.outputs[0]]
                for name in filter(seen.__contains__, node.writes):
                    actual = (
                        standard.counted(name, seen[name], values[name]) if name in standard.outputs else seen[name]
                    )
                    if name in left and not is_close(actual, values[name], self._coarseness([node]).precision):
                        nodes = line.leading_to([name], known)
                        start = {free: known[free] for free in free_names(nodes) if free in known}
                        sides = {**self._model.constants, **start, name: actual}, {n: values[n] for n in node.writes}
                        ruling = judge(Observation(nodes, [name], *sides, self._coarseness(nodes)), line.cpu)
                        found.append(_Stretch(nodes, start, name, ruling.fault))
                        if ruling.fault:
                            return found
                    values[name] = seen[name]
                    left.discard(name)
        return found

    def _narrow(self, stretch: _Stretch, cuts: Sequence[str]) -> Case:
        tried, cleared = {stretch.end}, {*cuts, *stretch.start}
        fixed, length = self._cheapest_probe(stretch, cuts) if cuts else ([], None)
        witness, group = stretch.end, self._kernels_among(stretch.nodes)
        likely_fine: set[Node] = set()  # they feed a tensor that is right, which may just be insensitive to them
        while untried := [(node, name) for node in group for name in node.writes if name not in tried]:
            unknown = [name for node, name in untried if node not in likely_fine]
            if self._probes >= MAX_PROBES:
                group = [node for node in group if node not in likely_fine]
                break
            tried.add(name := unknown[len(unknown) // 2] if unknown else untried[-1][1])
            faulty = self._first_fault(self._probe([*fixed, name], length), [name, witness])
            if faulty and faulty.end == name:
                stretch = faulty
            elif faulty:
                likely_fine |= ancestors([name], self._line.producers, cleared)
                cleared.add(name)
            group = self._kernels_among(self._line.leading_to([stretch.end], cleared))
        assert stretch.fault
        return self._blame(group or stretch.nodes[-1:], stretch.fault, stretch.start)

    def _cheapest_probe(self, stretch: _Stretch, cuts: Sequence[str]) -> tuple[Sequence[str], int | None]:
        """What to expose and how many nodes to run, for the fault still to show."""
        own = [name for name in (*stretch.start, stretch.end) if name in cuts]
        positions, last = self._line.positions, self._line.producers[stretch.end]
        front = [node for node in self._computing if positions[node] <= positions[last]]
        early = [name for node in front for name in node.writes if name in cuts]
        probes = (own, len(front)), (early, len(front)), (own, None)
        return next((each for each in probes if self._first_fault(self._probe(*each), [stretch.end])), (cuts, None))

    def _first_fault(self, seen: Outputs, among: Sequence[str]) -> _Stretch | None:
        return next((stretch for stretch in self._off_stretches(seen, among) if stretch.fault), None)

    def _kernels_among(self, nodes: Sequence[Node]) -> list[Node]:
        """With the views and the control flow, which a runtime may get wrong too."""
        reported = [node for node in nodes if node.index in self._reports]
        return [n for n in reported if self._reports[n.index].ran_on != "host" or n.op in ops.VIEWS or n.subgraphs]

    def _blame(self, group: Sequence[Node], found: Charge, start: Mapping[str, Value]) -> Case:
        computed = self._line.compute([name for name in free_names(group) if name not in self._model.constants])
        feeds = {name: narrowed(value) if name in self._run.halves else value for name, value in computed.items()}
        witness = Witness(group, {name: start.get(name, value) for name, value in feeds.items()})
        finding = replace(found.finding, nodes=names_of(group), only_as_shipped=True, after_sets=self._earlier)
        return Case(finding, tuple(group), tuple(group), witness=witness)
