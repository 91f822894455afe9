import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ortdiff
from ortdiff.errors import OrtdiffError
from tests.models import model, node, normal
from tests.tampering import blamed, compare_tampered

ARITIES = {"Tanh": 1, "Softmax": 1, "Transpose": 1, "Relu": 1, "Add": 2, "Sub": 2, "Mul": 2, "MatMul": 2, "Max": 2}
INPUTS = {"x": normal(5, 5)}


@st.composite
def graphs(draw):
    """Nodes in any order, some of which feed nothing. Every tensor is 5 by 5."""
    names, nodes = ["x", "w"], []
    for index in range(draw(st.integers(1, 12))):
        op = draw(st.sampled_from(sorted(ARITIES)))
        nodes.append(node(op, " ".join(draw(st.sampled_from(names)) for _ in range(ARITIES[op])), f"t{index}"))
        names.append(f"t{index}")
    return model(draw(st.permutations(nodes)), INPUTS, names[-1], {"w": normal(5, 5, seed=1) / 3})


@given(graphs(), st.sampled_from(["wgpu", "ort:cpu"]))
def test_a_healthy_graph_has_every_node_reported_and_none_blamed(graph, target):
    report = ortdiff.compare(graph, INPUTS, target=target)
    assert sorted(entry.name for entry in report.nodes) == sorted(proto.name for proto in graph.graph.node)
    assert not blamed(report)


@given(graphs(), st.data())
def test_the_output_figures_are_those_of_the_unhealed_model(graph, data):
    name = data.draw(st.sampled_from([proto.name for proto in graph.graph.node]))
    report = compare_tampered(graph, INPUTS, {name: lambda tensor: tensor + 1}, target="ort:cpu")
    assert blamed(report) == [name]

    (healthy,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, INPUTS)
    next(proto for proto in graph.graph.node if proto.name == name).output[0] = "before"
    graph.graph.node.extend([node("Constant", "", "one", value_float=1.0), node("Add", "before one", name, "shift")])
    (shifted,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, INPUTS)
    assert report.outputs[0].atol == pytest.approx(np.abs(shifted - healthy).max(), rel=1e-3, abs=1e-5)


@given(st.data())
def test_a_damaged_file_is_compared_or_refused(data):
    nodes = [node("Div", "x w", "quotient"), node("Floor", "quotient", "y")]
    content = bytearray(model(nodes, INPUTS, constants={"w": np.float32(3)}).SerializeToString())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(128, 255))
    try:
        assert len(ortdiff.compare(bytes(content), INPUTS).nodes) == 2
    except OrtdiffError as error:
        assert str(error)
