"""Targets that are wrong on purpose."""

from dataclasses import replace
from unittest import mock

import numpy as np

import ortdiff
from ortdiff.model.graph import free_names
from ortdiff.targets import open_target
from ortdiff.targets.base import Outcome, Target
from tests.models import model


class Tampered(Target):
    """A real target in which the named nodes pass their first output through a function, which may raise."""

    def __init__(self, real, faults, applies):
        self.settings = real.settings
        self.real, self.faults, self.applies = real, faults, applies
        self.name, self.description, self.capabilities = real.name, real.description, real.capabilities

    def run(self, piece, feeds):
        wrong = [node for node in piece.nodes if node.name in self.faults and self.applies(piece)]
        if not wrong:
            return self.real.run(piece, feeds)
        values, placement, start = dict(feeds), {}, 0
        for end in sorted({*(piece.nodes.index(node) + 1 for node in wrong), len(piece.nodes)}):
            nodes, start = piece.nodes[start:end], end
            inputs = [name for name in free_names(nodes) if name not in piece.constants]
            wanted = [name for node in nodes for name in node.writes]
            constants = {name: piece.constants[name] for name in free_names(nodes) if name in piece.constants}
            part = replace(piece, nodes=nodes, inputs=inputs, constants=constants, wanted=wanted, as_shipped=False)
            outcome = self.real.run(part, {name: values[name] for name in inputs})
            if outcome.error:
                return outcome
            values |= outcome.tensors
            placement |= outcome.placement
            if nodes[-1] in wrong:
                try:
                    name = nodes[-1].writes[0]
                    values[name] = np.asarray(self.faults[nodes[-1].name](values[name].copy()), order="C")
                except RuntimeError as error:
                    return Outcome(error=str(error))
        return Outcome({name: values[name] for name in piece.wanted}, placement)


def compare_tampered(proto, inputs, faults, applies=lambda piece: True, **options):
    def tampered(name, settings):
        return Tampered(open_target(name, settings), faults, applies)

    with mock.patch("ortdiff.lab.targets.open_target", tampered):
        return ortdiff.compare(proto, inputs, **{"target": "wgpu", "workaround": False} | options)


def blamed(report, kind="fault"):
    return sorted({name for finding in report.findings if finding.kind == kind for name in finding.nodes})


def kinds(report):
    return sorted({finding.kind for finding in report.findings})


def rules(report):
    return {finding.rule for finding in report.findings}


def failing(report):
    return {finding.rule: finding.nodes for finding in report.findings if finding.fails}


def case(*nodes, x, outputs=None, opset=17, **constants):
    """A model with the one input `x`, and its feeds."""
    return model(list(nodes), {"x": x}, outputs, constants, opset), {"x": x}


def typical_index(tensor):
    """Of the element whose magnitude is the median, mask values and zeros aside."""
    magnitudes = np.abs(tensor).ravel()
    ordinary = np.flatnonzero((magnitudes > 0) & (magnitudes < 5e3))
    return ordinary[np.argsort(magnitudes[ordinary])[ordinary.size // 2]] if ordinary.size else 0


def one_element_off(tensor):
    tensor.flat[typical_index(tensor)] *= 1.01
    return tensor


def all_off(tensor):
    return tensor * tensor.dtype.type(1.001)


def one_nan(tensor):
    tensor.flat[tensor.size // 2] = np.nan
    return tensor


def wrong_shape(tensor):
    return tensor.reshape(-1)[:-1]


def throws(tensor):
    raise RuntimeError("the kernel gave up")


FAULTS = [one_element_off, all_off, one_nan, wrong_shape, throws]
