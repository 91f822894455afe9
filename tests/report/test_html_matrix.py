"""The page of several variants."""

import numpy as np

import ortdiff
from tests.models import model, node, normal

X = {"x": normal(4, 8)}


def scaled(factor):
    return model([node("Mul", "x factor", "y")], X, constants={"factor": np.float32(factor)})


def test_a_recommendation_reads_as_one_and_each_error_says_whose_it_is(opened):
    matrix = ortdiff.compare(scaled(2), X, ["ort:cpu"], against=[scaled(3), scaled(2)])
    page = opened(matrix)
    assert not matrix.passed
    assert page.texts("header .verdict")[0] == "SHIP"
    assert page.texts("header .headline")[0].split()[:3] == ["SHIP", "model", "#2,"]
    assert page.value("document.title").startswith("SHIP")
    colours = page.each("header .verdict, #matrix .verdict", "getComputedStyle(e).backgroundColor")
    assert colours[0] == colours[1] != colours[2]
    assert page.texts("#matrix td[data-title=error]") == ["0%", "50% + 0%"]


def test_without_a_variant_to_ship_the_page_fails(opened):
    page = opened(ortdiff.compare(scaled(2), X, ["ort:cpu"], against=[scaled(3), scaled(4)]))
    assert page.texts("header .verdict")[0] == "FAIL"
