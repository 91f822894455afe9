"""ONNX's node tests through `ortdiff.backend`. `python -m tests.conformance` writes their results to docs/ops.md."""

import re
import textwrap
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import ortdiff
from ortdiff import backend
from ortdiff.observe.execute import TargetFailed
from ortdiff.webgpu.adapters import choose_adapter
from ortdiff.webgpu.registry import built_in_kernels
from tests.kernels import ADAPTER

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
COUNTED_TYPES = {
    onnx.TensorProto.DataType.Value(name)
    for name in ("FLOAT", "FLOAT16", "BOOL", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)))
}
OUTCOMES = {
    "gpu": "pass, computed on the GPU",
    "host": "pass, only shapes and views",
    "rounding": "differ by the expectation's own rounding",
    "boundary": "differ by a boundary error of the adapter's division",
    "refused": "refused",
    "wrong": "wrong",
}


class Result(NamedTuple):
    name: str
    counted: bool  # its inputs and outputs are all float32, float16, integer or bool tensors
    outcome: str
    detail: str = ""


def run_all():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return [Result(case.name, _is_counted(case.model.graph), *outcome_of(case)) for case in cases]


def _is_counted(graph):
    return all(value.type.tensor_type.elem_type in COUNTED_TYPES for value in (*graph.input, *graph.output))


def outcome_of(case):
    [(inputs, expected)] = case.data_sets
    prepared = backend.prepare(case.model, adapter=ADAPTER)
    try:
        actual = list(prepared.run(inputs))
    except TargetFailed as error:
        return "refused" if re.match("no kernel for|WebGPU has no", str(error)) else "wrong", str(error)
    if agree(actual, list(expected), case):
        return ("gpu" if "target" in prepared.placement.values() else "host",)
    ideal = _correctly_rounded(case.model, inputs)
    if agree(actual, ideal, case) and not agree(ideal, list(expected), case):
        return ("rounding",)
    if not prepared.target.adapter.is_software and _flips_on_a_boundary(case.model, inputs):
        return ("boundary",)
    return "wrong", f"{actual}, expected {expected}"


def _flips_on_a_boundary(model, inputs):
    """A GPU may divide a few ULP off, and so round a tie the other way. The kernels show that rather than hide it."""
    feeds = {value.name: np.asarray(x) for value, x in zip(model.graph.input, inputs, strict=True)}
    kinds = {finding.kind for finding in ortdiff.compare(model, feeds, adapter=ADAPTER, config=False).findings}
    return "boundary" in kinds and "fault" not in kinds


def agree(actual, expected, case):
    """Within the test's own tolerances."""
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(agree(a, b, case) for a, b in zip(actual, expected, strict=True))
    if actual is None or expected is None:
        return actual is expected
    expected = onnx.numpy_helper.to_array(expected) if isinstance(expected, onnx.TensorProto) else np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if "float" not in expected.dtype.name:
        return np.array_equal(actual, expected)
    return np.allclose(actual.astype(float), expected.astype(float), case.rtol, case.atol, equal_nan=True)


def _correctly_rounded(model, inputs):
    """The best that any backend can do: each node in float64, and its outputs rounded to their own types."""
    values = {"": None} | {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)}
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    for node in model.graph.node:
        evaluator, feeds = ReferenceEvaluator(node, opsets), {name: values[name] for name in node.input if name}
        wide = {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in feeds.items()}
        for name, typed, exact in zip(node.output, evaluator.run(None, feeds), evaluator.run(None, wide), strict=True):
            values[name] = np.asarray(exact, typed.dtype)
    return [values[value.name] for value in model.graph.output]


def kernel_table():
    modules = defaultdict(set)
    for (domain, name), versions in built_in_kernels().kernels.items():
        for kernel in versions:
            modules[kernel.function.__module__.rpartition(".")[2], bool(domain)].add(name + "†" * kernel.view)
    lines = ["| file | `ai.onnx` | `com.microsoft` |", "| --- | --- | --- |"]
    for module in sorted({module for module, _ in modules}):
        standard, contrib = (", ".join(sorted(modules[module, is_contrib])) for is_contrib in (False, True))
        lines.append(f"| `{module}.py` | {standard} | {contrib} |")
    return "\n".join(lines)


def _function_ops():
    return sorted(
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if (schema.has_function or schema.has_context_dependent_function)
        and (schema.domain, schema.name) not in built_in_kernels().kernels
    )


def page(results):
    counted = [result for result in results if result.counted]
    tallies = Counter(result.outcome for result in counted), Counter(result.outcome for result in results)
    outcomes = "\n".join(f"| {text} | {tallies[0][key]:,} | {tallies[1][key]:,} |" for key, text in OUTCOMES.items())
    reasons = Counter(result.detail for result in counted if result.outcome == "refused")
    refusals = "\n".join(f"| {reason} | {count} |" for reason, count in reasons.most_common())
    families = Counter(re.sub(r"_(float\d+_axis|opset).*", "", r.name) for r in counted if r.outcome == "rounding")
    rounded = "\n".join(f"- `{name}` ({count})" for name, count in families.items())
    return f"""# Ops of the `wgpu` target

`python -m tests.conformance` writes this page. A node that is refused runs on the CPU and is reported as `unchecked`;
`ortdiff.backend` raises instead. There is no float64, bfloat16, 8-bit float or string type.

## Kernels

The files are in `ortdiff/webgpu/ops/`. An op marked † only relabels its input or reads its shape.

{kernel_table()}

If, Loop and Scan are interpreted, and the nodes of their bodies run on these kernels. These ops run as the functions
that ONNX defines, as far as their bodies have kernels:

{textwrap.fill(", ".join(_function_ops()), 120)}.

## Where the kernels and ONNX Runtime's CPU differ

| case | the kernel | the CPU |
| --- | --- | --- |
| Resize that keeps the shape (with antialias, an axis's length) but moves coordinates | resamples | copies |
| linear or cubic Resize of integers | rounds to nearest | truncates |
| pooling with `SAME_*` and dilations | pads for the dilated window | pads as if there were none |
| Col2Im in one or three dimensions | sums each channel | mixes channels up |
| DFT of a length that is no power of two | is exact to a few ULP | is off by 1% at 30,011 points |
| a recurrent activation whose alpha is omitted | takes the default of the op of that name | takes another |
| DynamicQuantizeLSTM on a batch | quantises the whole state | quantises each thread's share |

Nearest Resize divides on the adapter. Where that rounds correctly, it reads the CPU's source index, also where exact
arithmetic gives another.

## ONNX node tests

With onnx {onnx.__version__} on {choose_adapter(ADAPTER)}, at each test's own tolerances.

| | of the {len(counted):,} on float32, float16, integer and bool tensors | of all {len(results):,} |
| --- | --- | --- |
{outcomes}

Some expected values are not what their graph gives even when every node is computed in float64 and rounded once to its
type. There the kernel set must match that correctly rounded result, and the test does not count as passed:

{rounded}

| why a test of the first column is refused | tests |
| --- | --- |
{refusals}
"""


if __name__ == "__main__":
    PAGE.write_text(page(run_all()), encoding="utf-8")
