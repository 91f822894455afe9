"""Under --arithmetic, float16 is accumulated in float16, as ONNX Runtime does it.

`low` takes the terms in sequence, so that a long sum stalls. `high` adds them in tiles, so that it overflows: for
products 256 terms and then pairs, for reductions 32 terms and then 32 such sums, for pools axis by axis, for scans
8,192 terms. Norms, attention scores, recurrent ops and ops that run as ONNX functions keep float32 sums.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ortdiff.webgpu.context import current
from ortdiff.webgpu.dtypes import DType, kind


def sums_in_half(dtype: DType) -> bool:
    context = current()
    return context.half_sums and context.arithmetic is not None and dtype == np.float16


def sums_in_sequence(dtype: DType) -> bool:
    return sums_in_half(dtype) and current().arithmetic == "low"


def accumulator(combine: str, dtype: DType) -> str:
    """The library function that joins a term to a total."""
    return f"{combine}_in_half" if combine in ("add", "mul") and sums_in_half(dtype) else f"{combine}_{kind(dtype)}"


@contextmanager
def half_sums() -> Iterator[None]:
    """For one part of an op whose other sums stay in float32."""
    context = current()
    usual, context.half_sums = context.half_sums, True
    try:
        yield
    finally:
        context.half_sums = usual
