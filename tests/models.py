"""Tiny models in a line or two."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def node(op, inputs, outputs, name=None, **attributes):
    """Inputs and outputs are space-separated, with `_` for an omitted one. The name defaults to the first output."""
    inputs, outputs = (["" if word == "_" else word for word in words.split()] for words in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, name=outputs[0] if name is None else name, **attributes)


def graph(nodes, inputs, outputs=None, constants=None):
    """`inputs` maps names to example arrays. The outputs default to the last node's."""
    outputs = outputs.split() if outputs else filter(None, nodes[-1].output)
    return helper.make_graph(
        nodes,
        "graph",
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for k, v in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )


def model(nodes, inputs, outputs=None, constants=None, opset=17, functions=()):
    domains = sorted({node.domain for node in nodes} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    body = graph(nodes, inputs, outputs, constants)
    return helper.make_model(body, opset_imports=opsets, ir_version=8 if opset < 19 else 10, functions=functions)


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), np.float32)
