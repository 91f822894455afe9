"""Results that a GPU gave on random graphs, and that WGSL permits. Each has a neighbour that it does not."""

import numpy as np
import pytest

from tests.models import model, node, normal
from tests.tampering import blamed, compare_tampered


def is_fault(nodes, x, change, **constants):
    proto = model(nodes, {"x": x}, constants=constants, opset=18)
    return bool(blamed(compare_tampered(proto, {"x": x}, {"y": change}, target="ort:cpu")))


@pytest.mark.parametrize(("angle", "expected"), [(np.pi / 2 + 1e-4, False), (np.pi / 2 + 1e-2, True)])
def test_a_tangent_may_be_infinite_only_where_the_cosine_may_be_zero(angle, expected):
    x = np.float32([0.5, angle])
    assert is_fault([node("Tan", "x", "y")], x, lambda y: np.where(y < -1, -np.inf, y)) == expected


@pytest.mark.parametrize("op", ["InstanceNormalization", "LayerNormalization"])
@pytest.mark.parametrize(("shift", "expected"), [(9e-4, False), (1e-2, True)])
def test_a_short_rows_mean_may_be_rounded(op, shift, expected):
    x, ones = np.float32([[[999.5, 1000.5], [1001.5, 1000.5]]]), np.ones(2, np.float32)
    assert is_fault([node(op, "x s b", "y")], x, lambda y: y + np.float32(shift), s=ones, b=0 * ones) == expected


@pytest.mark.parametrize(
    ("column", "error", "expected"), [(493, 1.3e-4, False), (493, 3e-3, True), (250, 1.3e-4, True)]
)
def test_a_cubic_past_the_edge_magnifies_its_weights_rounding(column, error, expected):
    def change(y):
        y[:, column] += error
        return y

    attributes = {"mode": "cubic", "exclude_outside": 1, "coordinate_transformation_mode": "asymmetric"}
    resize = node("Resize", "x _ scales", "y", **attributes)
    assert is_fault([resize], normal(5, 5) * 1.5, change, scales=np.float32([1, 100])) == expected


@pytest.mark.parametrize(("index", "expected"), [(5, False), (6, True)])
def test_a_cropped_sample_on_the_very_edge_may_be_extrapolated(index, expected):
    resize = node("Resize", "x roi _ sizes", "y", coordinate_transformation_mode="tf_crop_and_resize")
    constants = {"roi": np.float32([-0.5, 1]), "sizes": np.array([16])}
    assert is_fault([resize], 1 + normal(11) ** 2, lambda y: y * (np.arange(16) != index), **constants) == expected


def test_reading_the_edge_in_place_of_extrapolating_is_a_fault():
    resize = node("Resize", "x roi _ sizes", "y", coordinate_transformation_mode="tf_crop_and_resize")
    x, constants = 1 + normal(11) ** 2, {"roi": np.float32([-0.5, 1]), "sizes": np.array([16])}
    assert is_fault([resize], x, lambda y: np.where(y == 0, x[0], y), **constants)


@pytest.mark.parametrize(("error", "expected"), [(5e-5, False), (2e-2, True)])
def test_a_cubics_negative_weights_do_not_cancel_what_its_coordinates_may_cost(error, expected):
    x = np.zeros((1025, 4), np.float32)
    x[::2] = 0, 0.14, 1, 1  # the slope along the long axis differs from column to column

    def change(y):
        y[1638, 1:] += error
        return y

    resize = node("Resize", "x _ scales", "y", mode="cubic")
    assert is_fault([resize], x, change, scales=np.float32([2.7, 2])) == expected


@pytest.mark.parametrize(("index", "expected"), [(2721, False), (2722, True)])
def test_a_cropped_coordinate_rounds_at_the_size_of_its_start(index, expected):
    def change(y):
        y[index] = 7034 + 7035 - y[index]
        return y

    resize = node("Resize", "x roi _ sizes", "y", coordinate_transformation_mode="tf_crop_and_resize")
    constants = {"roi": np.float32([0.13, 0.81]), "sizes": np.array([851_568])}
    assert is_fault([resize], np.arange(53_223, dtype=np.float32), change, **constants) == expected


@pytest.mark.parametrize(("factor", "expected"), [(1 + 1.5e-5, False), (1 + 1.5e-4, True)])
def test_a_long_rows_squares_may_be_summed_in_any_order(factor, expected):
    x, norm = normal(1, 94_000), node("SkipLayerNormalization", "x x s", "y", domain="com.microsoft")
    assert is_fault([norm], x, lambda y: y * np.float32(factor), s=np.ones(94_000, np.float32)) == expected
