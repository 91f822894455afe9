"""Whether a candidate for a reproducer shows the finding's defect, and no other."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from onnx import ValueInfoProto

from ortdiff.evidence import TargetError, WrongForm
from ortdiff.findings import Finding
from ortdiff.search.trial import Original, Trials, plain, with_interface
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests.models import node, normal
from tests.search.test_reduce import specimen
from tests.tampering import Tampered, throws

X = normal(40)
SINE = specimen([node("Sin", "x", "y")], {"x": X})
HALF = specimen([node("Sin", "x", "y")], {"x": X.astype(np.float16)})
FLOOR = specimen([node("Floor", "x", "y")], {"x": X})
FAULT = Finding("fault/wrong-values", ("y",), None, tensor="y")
FAILURE = replace(FAULT, rule="fault/target-error", evidence=TargetError("it gave up"))
SILENT = replace(FAILURE, evidence=TargetError("the runtime throws nothing and returns values"))
BOUNDARY = replace(FAULT, rule="boundary/div-floor", elements=(3,))


def trials(finding, fault, name="y", applies=lambda piece: True):
    return Trials(finding, Tampered(open_target("ort:cpu", TargetSettings()), {name: fault}, applies))


def right(tensor):
    return tensor


def times(factor):
    return lambda tensor: tensor * tensor.dtype.type(factor)


def lowered(*places):
    return lambda tensor: tensor - np.isin(np.arange(tensor.size), places)


def as_float32(fault):
    return lambda tensor: fault(tensor).astype(np.float32)


@pytest.mark.parametrize(
    ("finding", "fault", "symptoms"),
    [
        (FAULT, np.negative, {"fault/wrong-values"}),
        (FAULT, right, None),
        (FAULT, throws, None),
        (FAULT, lambda tensor: tensor[1:], {"form"}),
        (FAILURE, throws, {"the kernel gave up"}),
        (FAILURE, np.negative, None),
        (SILENT, np.negative, {"fault/wrong-values"}),
        (replace(FAULT, rule="hazard/overflow"), np.negative, None),
    ],
)
def test_only_the_same_kind_of_trouble_counts(finding, fault, symptoms):
    found = trials(finding, fault).attempt(SINE)
    assert (found and found.symptoms) == symptoms
    assert not (found and found.flipped)


def test_another_shape_is_what_is_observed():
    assert isinstance(trials(FAULT, lambda tensor: tensor[1:]).attempt(SINE).observed[0], WrongForm)


def test_of_several_runs_only_the_last_may_fail_and_only_it_is_held_tightly():
    twice = replace(SINE, runs=[{"x": X}, {"x": X}])
    assert trials(FAILURE, throws).attempt(twice) is None
    found = trials(FAULT, times(1.01)).attempt(twice)
    assert found.checks[0][0].rtol > 0.01 > found.checks[1][0].rtol


def test_an_innocent_output_is_not_complained_of():
    both = replace(specimen([node("Sin", "x", "y"), node("Neg", "y", "z")], {"x": X}), wanted=["y", "z"])
    target = Tampered(open_target("ort:cpu", TargetSettings()), {"y": np.negative, "z": times(-1 - 1e-7)}, bool)
    found = Trials(FAULT, target).attempt(both)
    assert (list(found.observed), found.checks[0][1].rtol) == ([0], 0.01)


def test_what_the_cpu_cannot_run_or_a_file_cannot_hold_is_not_tried():
    unfit = specimen([node("Add", "x z", "y")], {"x": X, "z": normal(3)})
    sequence = specimen([node("SequenceConstruct", "x", "y")], {"x": X})
    searching = trials(FAULT, np.negative)
    assert (searching.attempt(unfit), searching.attempt(sequence), searching.count) == (None, None, 0)
    assert list(plain({"x": X, "text": np.array(["a"]), "list": [X], "small": X.astype(ml_dtypes.float8_e5m2)})) == [
        "x"
    ]


@pytest.mark.parametrize(
    ("among", "places", "flipped"),
    [
        (None, (3, 5), [3, 5]),
        (None, (5,), None),
        ((5,), (5,), [5]),
        ((), (5,), [5]),
        ((), (), None),
        ((3, 40), (3,), None),
    ],
)
def test_a_boundary_error_must_flip_one_of_its_elements(among, places, flipped):
    found = trials(BOUNDARY, as_float32(lowered(*places))).attempt(FLOOR, among)
    assert (found and found.flipped) == flipped


def test_a_boundary_error_is_looked_for_in_its_own_tensor():
    assert trials(replace(BOUNDARY, tensor="other"), as_float32(lowered(3))).attempt(FLOOR) is None


def test_another_size_may_flip_other_elements_and_other_values_may_not():
    before = trials(BOUNDARY, as_float32(lowered(3))).attempt(FLOOR)
    moved = trials(BOUNDARY, as_float32(lowered(5)))
    assert [bool(moved.again(FLOOR, before, is_resized=each)) for each in (True, False)] == [True, False]


@pytest.mark.parametrize(
    ("fault", "stays"), [(times(1.11), True), (times(1.09), False), (right, False), (lambda y: y[1:], False)]
)
def test_a_smaller_one_keeps_the_symptom_and_a_quarter_of_the_error(fault, stays):
    before = trials(FAULT, times(1.4)).attempt(SINE)
    assert bool(trials(FAULT, fault).again(SINE, before, is_resized=False)) == stays


@pytest.mark.parametrize(
    ("size", "factor", "shows"),
    [(0.4, 1.11, True), (0.4, 1.09, False), (40, 1.3, True), (None, 1.002, False), (None, 1.003, True)],
)
def test_rounding_must_be_as_far_as_in_the_model_and_further_than_two_roundings(size, factor, shows):
    finding = replace(FAULT, rule="precision/rounding", size=size)
    ones = specimen([node("Neg", "x", "y")], {"x": np.ones(4, np.float16)})
    assert bool(trials(finding, times(1 + (factor - 1) // 2**-10 * 2**-10)).attempt(ones)) == shows


def test_a_second_model_is_held_to_the_originals_outputs():
    held = replace(SINE, original=Original(None, {}, {"y": np.cos(X)}))
    assert trials(FAULT, right).attempt(held).symptoms == {"far"}


@np.errstate(all="ignore")
def test_a_loss_counts_where_the_exact_result_fits_the_type():
    loss = replace(FAULT, rule="precision/overflow")
    assert trials(loss, times(1.2)).attempt(HALF).symptoms == {"loss"}
    assert trials(loss, times(1.01)).attempt(HALF) is None
    square = specimen([node("Mul", "x x", "y")], {"x": np.float16([300, 1])})
    assert trials(loss, times(1.2)).attempt(square) is None


def test_an_interface_states_only_the_sizes_that_all_runs_share():
    def sizes(model, name):
        return [dim.dim_value or None for dim in model.declared[name].type.tensor_type.shape.dim]

    bare = replace(SINE.model, declared={**SINE.model.declared, "y": ValueInfoProto(name="y")})
    runs = [{"x": X, "z": normal(2, 3)}, {"x": normal(7), "z": normal(5, 3)}]
    stated = with_interface(bare, runs, {"y": X})
    assert [sizes(stated, name) for name in "xzy"] == [[40], [None, 3], [None]]


def test_a_nan_in_another_output_is_not_the_boundary_error():
    both = replace(specimen([node("Floor", "x", "y"), node("Neg", "x", "z")], {"x": X}), wanted=["y", "z"])
    faults = {"y": as_float32(lowered(3)), "z": times(np.nan)}
    found = Trials(BOUNDARY, Tampered(open_target("ort:cpu", TargetSettings()), faults, bool)).attempt(both)
    assert list(found.observed) == [0]
