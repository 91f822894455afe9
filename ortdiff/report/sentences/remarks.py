"""Sentences for what was tried after a finding."""

import json
import math

from ortdiff.findings import SecondOpinion, Setting, Workaround
from ortdiff.text import figure


def second_opinion(opinion: SecondOpinion) -> str:
    match opinion.result:
        case "unavailable":
            return f"no second opinion: {opinion.detail}"
        case "no-kernel":
            return "second opinion: none, since ortdiff has no kernel of its own for this"
        case "off":
            return (
                "second opinion: ortdiff's own kernel is off as well on "
                f"{opinion.detail}: suspect the arithmetic, not the runtime"
            )
    text = "second opinion: ortdiff's own kernel is right on the same inputs"
    if opinion.same_adapter:
        return f"{text}: a bug in the runtime"
    return f"{text} ({opinion.detail}): a bug in the runtime, or else in the driver that it ran on"


def workaround(found: Workaround) -> str:
    def in_words(atol: float | None) -> str:
        return "an error" if atol is None else "NaN or a wrong shape" if atol == math.inf else f"atol {figure(atol)}"

    figures, label = f"{in_words(found.before)} before, {in_words(found.after)} after", _setting(found.tried[0])
    if found.result == "repairs":
        return f"workaround: {label} repairs the outputs: {figures}"
    if found.result == "helps":
        return f"partial workaround: {label} helps, though the outputs stay beyond tolerance: {figures}"
    kinds = {"leaving these nodes to the CPU": "on_cpu", "lower optimization levels": "optimization"}
    tried = [words for words, field in kinds.items() if any(getattr(setting, field) for setting in found.tried)]
    tried += [_setting(setting) for setting in found.tried if setting.provider_options]
    return f"no workaround found; tried {', '.join(tried)}"


def _setting(setting: Setting) -> str:
    parts = [f"{key}={value}" for key, value in setting.provider_options.items()]
    if setting.on_cpu:
        unnamed = " (once the nodes bear these names in the file)" * setting.needs_names
        parts.append(f"forceCpuNodeNames {json.dumps(setting.on_cpu, ensure_ascii=False)}{unnamed}")
    if setting.optimization:
        parts.append(f"optimization level {setting.optimization}")
    return " with ".join(parts)
