"""Sentences for values on a step, and for quantities at a limit of WebGPU."""

from ortdiff import evidence as facts
from ortdiff.report.sentences.values import how_many, number
from ortdiff.text import figure

_MEANS = ("ReduceMean", "Mean", "AveragePool", "GlobalAveragePool")


def flip(rule: str, seen: facts.Flip) -> str:
    outcome = (
        f"{seen.step} gave {number(seen.got)}{' elements' * (seen.step == 'Range')}, expected {number(seen.expected)}"
    )
    if rule == "reference/float16-tie":
        return (
            f"{how_many(seen.where)}, lie almost on a step: {seen.step} gave {number(seen.got)}, as when each node "
            f"rounds to float16; the CPU, which computes in float32, has {number(seen.expected)}"
        )
    exact, result, expression = number(seen.exact), number(seen.result), _expression(seen)
    if rule.startswith("hazard"):
        if seen.source == seen.step:
            cause = f"{expression} is {exact}; a GPU that is off in the last bit lands on the other side"
        elif seen.exact is None:
            cause = f"WGSL lets {seen.source} be off in its last bits, which is enough to change the result"
        else:
            cause = (
                f"{expression} = {exact} on the CPU; WGSL allows {result} and its "
                f"neighbours, and some of them change {seen.step}'s result"
            )
        return f"{seen.step} is on a boundary in {how_many(seen.where)}\n{cause}"
    # A value with few digits is the exact one; the CPU's others are rounded too.
    on_cpu = f"exactly {exact}" if len(exact.partition(".")[2]) <= 3 else f"{exact} on the CPU"
    cause = f"{expression} is {exact}" if seen.source == seen.step else f"{expression} = {result} here, {on_cpu}"
    if not seen.source:
        cause = f"the input of {seen.step} is {result} here, and {exact} on the CPU"
    start = "rounding noise crossed a step by chance in" if rule == "amplifier/chance-flip" else "flipped"
    return f"{start} {how_many(seen.where)}\n{cause}; {outcome}"


def _expression(seen: facts.Flip) -> str:
    operands = [number(operand) for operand in seen.operands]
    if seen.source in _MEANS:
        return f"the mean of {int(float(seen.operands[0])):,} values" if operands else "the mean"
    if seen.source in ("Div", "Reciprocal", "Mod"):
        return " / ".join(["1", *operands][-2:])
    if "Quantize" in seen.source:
        return f"{''.join(operands)} / the scale"
    named = {
        "": f"the input of {seen.step}",
        "ReduceL2": "the norm",
        "Softmax": "a probability",
        "GridSample": "a grid point's coordinate",
    }
    return named.get(seen.source) or f"{seen.source.lower()}({', '.join(operands)})"


def sample(rule: str, seen: facts.Sample) -> str:
    quotient = f"{seen.index} / {seen.divisor:.8g} = " if seen.divisor else ""
    mapping = f"index {seen.index:,} of axis {seen.axis} maps to {quotient}{seen.coordinate:.7g}"
    if rule == "hazard/resize":
        return (
            f"{how_many(seen.where)}, may read the wrong sample\n{seen.lengths[0]:,} → {seen.lengths[1]:,}: {mapping} "
            f"exactly; a GPU's division may miss that and read sample {seen.read}, not {seen.meant}"
        )
    values = f"{number(seen.got)}, expected {number(seen.expected)}"
    reading = f"{mapping}; the target read sample {seen.read:,}, not {seen.meant:,}: {values}"
    what = "read the neighbouring sample" if rule == "boundary/resize" else "are wrong, and rounding cannot explain it"
    return f"{how_many(seen.where)}, {what}\n{reading if seen.axis is not None else f'the target gave {values}'}"


def beyond(rule: str, seen: facts.Beyond) -> str:
    value, limit = figure(seen.value), figure(seen.limit)
    match rule:
        case "hazard/large-angle":
            return f"its argument reaches {value}; WGSL promises {seen.op.lower()} only on [-π, π]"
        case "hazard/int64":
            return f"its int64 values reach {value}; WebGPU runtimes compute with 32-bit integers, and drop the rest"
        case "hazard/float16-index":
            return (
                f"its positions reach {value}; in float16, as runtimes may compute "
                f"them, they are exact only up to {limit}"
            )
        case "hazard/binding-size":
            return (
                f"a tensor of {seen.value / 2**20:,.0f} MiB; WebGPU promises only "
                f"{seen.limit / 2**20:,.0f} MiB for one, "
                "and over a device's limit a runtime fails or returns wrong values"
            )
        case "hazard/buffer-count":
            return (
                f"this {seen.op} needs {value} buffers at once; WebGPU promises "
                f"only {limit}, and some devices have no more"
            )
    return f"this {seen.op} needs {value} workgroups in one dimension; WebGPU promises only {limit}"
