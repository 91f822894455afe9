"""Runtimes with planted defects, and a clock that counts their runs, so that no test depends on the machine's speed."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np

import ortdiff
from ortdiff.targets.base import Outcome
from ortdiff.targets.cpu import CpuTarget


class Planted(CpuTarget):
    """`defect(node, inputs, runtime)` may raise the runtime's error, or say that the node's first output is wrong."""

    runs = 0

    def __init__(self, settings, defect, on_cpu=lambda node: False):
        super().__init__(settings)
        self.capabilities = replace(self.capabilities, is_cpu=False)
        self._defect, self._on_cpu, self.cache = defect, on_cpu, {}

    def twin(self):
        return None

    def reset(self):
        self.cache = {}

    def open(self, piece, carried=None):
        return super(CpuTarget.__base__, self).open(piece, carried)

    def run(self, piece, feeds):
        Planted.runs += 1
        self.piece, values = piece, {**piece.constants, **feeds}
        for node in piece.nodes:
            reads = [name for name in node.reads if name not in piece.constants]
            constants = {name: piece.constants[name] for name in node.reads if name not in reads}
            part = replace(piece, nodes=[node], inputs=reads, constants=constants, wanted=node.writes, as_shipped=False)
            try:
                is_wrong = self._defect(node, [values.get(name) for name in node.inputs], self)
            except RuntimeError as error:
                return Outcome(error=str(error))
            if (outcome := super().run(part, values)).error:
                return outcome
            values |= outcome.tensors
            if is_wrong:
                values[node.writes[0]] = np.asarray(3 - values[node.writes[0]])
        placement = {node.index: "cpu" if self._on_cpu(node) else "target" for node in piece.nodes}
        return Outcome({name: values[name] for name in piece.wanted}, placement)


def hunt(defect, *arguments, on_cpu=lambda node: False, **options):
    """A second is a run of the target."""
    Planted.runs = 0

    def start(name, settings):
        return Planted(settings, defect, on_cpu)

    with (
        mock.patch("ortdiff.hunt.clock.time", SimpleNamespace(monotonic=lambda: Planted.runs)),
        mock.patch("ortdiff.workflows.hunt_graphs.open_target", start),
        mock.patch("ortdiff.lab.targets.open_target", start),
    ):
        return ortdiff.hunt(*arguments, **{"target": "ort:cpu", "config": False} | options)


def healthy(node, inputs, runtime):
    return False
