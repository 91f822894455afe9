"""ONNX's node tests through `ortdiff.backend`. `python -m tests.conformance` writes their results to docs/ops.md."""

import re
import textwrap
import warnings
from collections import Counter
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
    "gpu": "pass on the GPU",
    "host": "pass with only shapes and views",
    "rounding": "match the correctly rounded result, which the test does not",
    "boundary": "differ by a boundary error of the adapter's division",
    "refused": "are refused",
    "wrong": "are wrong",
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


def kernel_lists():
    kernels = built_in_kernels().kernels
    lists = {
        domain: ", ".join(sorted(name for own, name in kernels if (own or "ai.onnx") == domain))
        for domain in ("ai.onnx", "com.microsoft")
    }
    return "\n\n".join(textwrap.fill(f"`{domain}`: {names}.", 120) for domain, names in lists.items())


def _function_ops():
    return sorted(
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if (schema.has_function or schema.has_context_dependent_function)
        and (schema.domain, schema.name) not in built_in_kernels().kernels
    )


def page(results):
    tally = Counter(result.outcome for result in results if result.counted)
    outcomes = "\n".join(f"- {tally[key]:,} {text}" for key, text in OUTCOMES.items() if tally[key] or key == "wrong")
    return f"""# Ops of the `wgpu` target

`python -m tests.conformance` writes this page. Other nodes run on the CPU as `unchecked`, and so do float64, bfloat16,
8-bit floats and strings; `ortdiff.backend` raises instead. If, Loop and Scan are interpreted.

{kernel_lists()}

{textwrap.fill(f"As the functions that ONNX defines: {', '.join(_function_ops())}.", 120)}

## ONNX node tests

Of the {tally.total():,} on these types, with onnx {onnx.__version__} on {choose_adapter(ADAPTER)}:

{outcomes}
"""


if __name__ == "__main__":
    PAGE.write_text(page(run_all()), encoding="utf-8")
