"""The standard of a tiny model, and outputs to hold to it, with no GPU."""

import numpy as np
import onnxruntime

from ortdiff.gate.config import resolve_options
from ortdiff.model.load import load_model
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.cpu import CpuTarget
from tests.tampering import Tampered


def standard(proto, feeds, walked=None, **options):
    """`walked` changes the results of nodes, by name, as the target gives them node by node."""
    given = resolve_options(options, False)
    requests = Requests(given.tolerance_for, given.require, measures=given.measure)
    with np.errstate(all="ignore"):
        target = Tampered(CpuTarget(TargetSettings()), walked or {}, lambda piece: True)
        return walk(load_model(proto), target, feeds, requests).standard


def plain(proto, feeds, **changed):
    """By plain ONNX Runtime, with some inputs changed."""
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level = 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), quiet)
    values = session.run(None, {name: np.asarray(changed.get(name, fed), fed.dtype) for name, fed in feeds.items()})
    return {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}


def assessed(held, outputs):
    with np.errstate(all="ignore"):
        return held.assess(outputs)


def passes(held, outputs):
    return not assessed(held, outputs).failing


def report(held, outputs, name=None):
    return assessed(held, outputs).outputs[name or next(iter(outputs))].report


def changed(array, index, value):
    result = array.copy()
    result[index] = value
    return result
