"""What to do about a finding, and why it does or does not fail, in words."""

from ortdiff.evidence import Drift, Refused
from ortdiff.findings import Action, Finding, Harmless
from ortdiff.gate.decision import Excuse, Objection
from ortdiff.text import counted, figure, listed

_ACTIONS: dict[Action, str] = {
    "float32": "compute these nodes, and those that read their results, in float32",
    "exact-quotient": "divide integers, or correct the quotient by its remainder",
    "snap": "compare the input with the thresholds at which the steps begin, or multiply a whole power out",
    "integer-indices": (
        "Gather with integer indices; with a whole scale, half_pixel and round_prefer_floor are safe too"
    ),
    "reduce-range": "wrap the phase into one period while it is built up, before it grows large",
    "stages": "replace it with several nodes, each with at most seven inputs or outputs",
    "two-pass": "subtract the mean before the norm",
    "safe-angle": "divide by 1 where both operands are zero",
    "margin": "compare with a margin, or multiply out so that both sides are exact",
    "round-scores": "round the scores before ranking, so that ties stay ties",
    "off-ties": "move the values off the ties with a small offset, or scale by a power of two",
    "pixel-centres": "aim the grid at pixel centres, not at the edges between them",
    "integer-remainder": "take the remainder of integers",
    "clip": "Clip the values to the integer type's range before the Cast",
    "small-integers": "subtract an offset before the values reach the model, or pass them as two 32-bit halves",
    "smaller-tensors": "use smaller inputs, or split the tensor",
    "restore": "take these nodes from the first model, as `ortdiff fix --against` does",
    "own-scale": "leave these nodes out when you quantise, or give each part an output of its own",
    "per-channel": "quantise with per_channel=True",
    "recalibrate": "calibrate on inputs like these, or quantise dynamically",
    "unquantised": "leave these nodes out when you quantise, or quantise only their weights",
    "unsigned-weights": "store the weights as uint8, or quantise with reduce_range=True",
}
HARMLESS: dict[Harmless, str] = {
    "discarded": "the model discards these elements: any values there give the same outputs",
    "not-shipped": "the model as shipped does not make this error, since the runtime fuses or replaces the node",
    "tolerated": "it takes no output beyond tolerance on these inputs",
}


def fix(finding: Finding) -> str | None:
    evidence = finding.evidence
    if isinstance(evidence, Drift):
        if evidence.atol is None:
            return "no tolerance passes a stray NaN or a wrong shape"
        relative = f", or --rtol {evidence.rtol:.3g} with the absolute tolerance as it is" if evidence.rtol else ""
        return f"the smallest tolerance that passes is --atol {evidence.atol:.3g}{relative}"
    if isinstance(evidence, Refused):
        return _loadable(evidence)
    if finding.rule == "fault/invalid-types":
        return "add the missing Casts, as `ortdiff fix` does"
    if finding.rule == "hazard/float16-unfit":
        return f"keep them in float32, with no casts between them: node_block_list={list(finding.nodes)!r}"
    return _ACTIONS.get(finding.fix.action) if finding.fix and not finding.harmless else None


def excuse(given: Excuse) -> str:
    words = {"allowed": "allowed", "no-tolerance": "no tolerance is set for these nodes", "baseline": "in the baseline"}
    return words.get(given.why) or f"waived: {'; '.join(given.reasons)}"


def objection(raised: Objection) -> str:
    names = listed(raised.names)
    match raised.why:
        case "partly-waived":
            return f"waived only in part, not at {names}"
        case "bypasses-waiver":
            return "not waived: the outputs stay beyond tolerance when the waived nodes give the CPU's values"
        case "has-tolerance":
            return f"beyond a tolerance that is set: {names}"
        case "new":
            return "not in the baseline" + (f": {names}" if names else "")
        case "newly-on-cpu":
            return f"{counted(len(raised.names), 'node')} newly on the CPU: {names}"
        case "more-often":
            return f"{figure(raised.now)} times, against {figure(raised.before)} in the baseline"
        case "larger":
            now = "beyond measure" if raised.now is None else figure(raised.now)
            return f"clearly worse than in the baseline: {now}, against {figure(raised.before)}"
        case "worse":
            return f"clearly worse than in the baseline: {names}"
    return "more NaN or infinite values than in the baseline"


def _loadable(refused: Refused) -> str | None:
    match refused.cause:
        case "ir-version":
            return (
                f"the file has IR version {refused.stated}; set model.ir_version = {refused.highest} before saving it"
            )
        case "opset":
            domain = f" of {refused.subject}" if refused.subject else ""
            return f"the file has opset {refused.stated}{domain}; export it with opset {refused.highest} or lower"
        case "node-names":
            return f"give each node a name of its own; several are called {refused.subject!r}"
    return None
