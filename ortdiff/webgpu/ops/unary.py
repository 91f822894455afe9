"""Functions of one float. Each is the adapter's builtin, guarded where ONNX defines a result and WGSL does not."""

from ortdiff.webgpu import Tensor, elementwise, is_float, op, require

LARGE = 1e9  # from here x² + 1 is x², and it may overflow

FUNCTIONS = {
    "Acos": "select(nan(), acos(x), magnitude_bits(x) <= 0x3f800000u)",
    "Acosh": f"select(select(acosh(x), gpu_log(x) + log(2.0), x > {LARGE}), nan(), x < 1.0 || is_nan(x))",
    "Asin": "select(nan(), arcsine(x), magnitude_bits(x) <= 0x3f800000u)",
    "Asinh": f"keep_nan(x, copy_sign(select(asinh(abs(x)), gpu_log(abs(x)) + log(2.0), abs(x) > {LARGE}), x))",
    "Atan": f"keep_nan(x, atan(clamp(x, -{LARGE}, {LARGE})))",
    "Atanh": """
        if magnitude_bits(x) == 0x3f800000u { return copy_sign(infinity(), x); }
        return select(nan(), atanh(x), magnitude_bits(x) < 0x3f800000u);
    """,
    "Cos": "gpu_cos(x)",
    "Cosh": "keep_nan(x, select(cosh(x), half_exp(abs(x)), abs(x) > 80.0))",
    "Erf": "erf(x)",
    "Exp": "gpu_exp(x)",
    "Expm1": "expm1(x)",
    "Log": "gpu_log(x)",
    "Log1p": "log1p(x)",
    "Reciprocal": "gpu_div(1.0, x)",
    "Sin": "gpu_sin(x)",
    "Sinh": "keep_nan(x, select(sinh(x), copy_sign(half_exp(abs(x)), x), abs(x) > 80.0))",
    "Tan": "select(nan(), tan(x), is_finite(x))",
    "Tanh": "gpu_tanh(x)",
    # An adapter that flushes subnormals would round the smallest numbers to zero.
    "Ceil": "select(ceil(x), 1.0, less_f32(0.0, x) && less_f32(x, 1.0))",
    "Floor": "select(floor(x), -1.0, less_f32(x, 0.0) && less_f32(-1.0, x))",
    "Round": "round(x)",
}


def register(name: str, code: str) -> None:
    """An op of one float input and no attributes."""

    @op(name)
    def kernel(x: Tensor) -> Tensor:
        require(is_float(x.dtype), f"{name} of {x.dtype}")
        return elementwise(code, x=x)


for _name, _code in FUNCTIONS.items():
    register(_name, _code)


@op("Sqrt", native_half=True)
def sqrt(x: Tensor) -> Tensor:
    return elementwise("gpu_sqrt(x)", x=x)
