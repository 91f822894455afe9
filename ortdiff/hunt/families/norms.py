"""Ops that normalise."""

import numpy as np

from ortdiff.hunt import values
from ortdiff.hunt.draw import MICROSOFT, Draw, Inputs, recipe


def _epsilon(d: Draw) -> None:
    d.attributes["epsilon"] = d.pick("epsilon", (1e-5, 1e-3, 0.5, 1e-6))


@recipe("LayerNormalization SimplifiedLayerNormalization RMSNormalization", weight=4)
def layer_norm(d: Draw) -> Inputs:
    shape = d.shape(1, may_be_empty=False)
    d.attributes["axis"] = axis = d.axis(len(shape))
    _epsilon(d)
    x, row = d.data("X", shape), shape[axis:]
    scale = d.weight("scale", d.broadcast("scale", row, 0.1) if d.schema else row)
    if d.op != "LayerNormalization":
        return [x, scale]
    d.outputs = [True, d.flag("Mean", 0.2), d.flag("InvStdDev", 0.2)]
    return [x, scale, d.optional("bias", scale.value.shape)]


@recipe("SkipLayerNormalization SkipSimplifiedLayerNormalization", weight=2, domain=MICROSOFT)
def skip_norm(d: Draw) -> Inputs:
    shape = d.shape(2, 3, 3, may_be_empty=False)
    _epsilon(d)
    d.outputs = [True, False, False, d.flag("input_skip_bias_sum")]
    skips = {"whole": shape, "one batch": [1, *shape[1:]], "lower rank": shape[1:]}
    skip = skips[d.pick("shape of skip", list(skips), 0.3)] if len(shape) == 3 else shape
    inputs = [d.data("input", shape), d.data("skip", skip), d.weight("gamma", shape[-1:])]
    return [*inputs, *(d.optional(name, shape[-1:]) for name in ("beta", "bias")["Simplified" in d.op :])]


@recipe("InstanceNormalization", weight=2)
def instance_norm(d: Draw) -> Inputs:
    shape = d.shape(3, 5, 4, may_be_empty=False)
    _epsilon(d)
    return [d.data("X", shape), d.weight("scale", shape[1:2]), d.weight("bias", shape[1:2])]


@recipe("GroupNorm SkipGroupNorm", weight=2, domain=MICROSOFT)
def group_norm(d: Draw) -> Inputs:
    d.attributes |= {"groups": d.size("groups", 2, high=33), "activation": d.pick("activation", (0, 1))}
    _epsilon(d)
    batch, channels = d.size("batch", 2, high=4), d.attributes["groups"] * d.size("channels a group", 2, high=66)
    shape = [batch, d.size("height"), d.size("width"), channels]
    inputs = [d.data("X", shape), d.weight("gamma", [channels]), d.weight("beta", [channels])]
    if d.op == "GroupNorm":
        return inputs
    d.outputs = [True, d.flag("S")]
    skips = {"whole": shape, "by channel": [batch, 1, 1, channels], "lower rank": [batch, channels]}
    return [*inputs, d.data("skip", skips[d.pick("shape of skip", list(skips))]), d.optional("bias", [channels])]


@recipe("BatchNormalization", weight=2)
def batch_norm(d: Draw) -> Inputs:
    shape = d.shape(2, 5, 4, may_be_empty=False)
    _epsilon(d)
    x, weights = d.data("X", shape), (d.weight(name, shape[1:2]) for name in ("scale", "bias", "mean"))
    return [x, *weights, d.weight("variance", shape[1:2], values.positive)]


@recipe("LpNormalization")
def unit_length(d: Draw) -> Inputs:
    shape = d.shape(1, may_be_empty=False)
    d.attributes["axis"] = d.axis(len(shape))
    d.attribute("p", (2, 1))
    return [d.data("X", shape)]


@recipe("GatedRMSNorm BranchwiseRMSNorm", domain=MICROSOFT)
def grouped_norm(d: Draw) -> Inputs:
    leading, groups, width = d.shape(1, 2, 1, may_be_empty=False), d.size("groups", 2, high=8), d.size("width", 4)
    _epsilon(d)
    x = d.data("X", [*leading, groups * width])
    if d.op == "GatedRMSNorm":
        d.attribute("activation", ("silu", "sigmoid"))
        return [x, d.weight("scale", [width]), d.data("gate", x.value.shape)]
    d.attributes["num_branches"] = groups
    return [x, d.optional("scale", [width] if d.flag("a shared scale") else [groups, width])]


@recipe("HyperConnectionPreMix HyperConnectionPostMix", domain=MICROSOFT)
def mix(d: Draw) -> Inputs:
    leading, count, width = d.shape(1, 2, 1, may_be_empty=False), d.size("streams", 2, high=8), d.size("width", 4)
    streams = d.data("streams", [*leading, count, width])
    gates = d.weight("mix", [*leading, count, *[width] * d.flag("a gate for each feature")])
    if d.op == "HyperConnectionPreMix":
        d.attribute("reduction_scale", (1.0, 0.5))
        return [streams, gates]
    return [
        streams,
        d.data("block_output", [*leading, width]),
        gates,
        d.optional("stream_mix", [*leading, count, count]),
    ]


@recipe("EngramGate", domain=MICROSOFT)
def engram_gate(d: Draw) -> Inputs:
    shape = d.shape(4, 4, may_be_empty=False)
    operands = [d.data("key", shape), d.data("query", shape), d.data("value", np.delete(shape, 2).tolist())]
    return [*operands, d.weight("key_norm_scale", shape[2:]), d.weight("query_norm_scale", shape[2:])]
