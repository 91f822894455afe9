"""A workaround as code that can be pasted into an application."""

import json
from typing import Any

from ortdiff.findings import Setting
from ortdiff.targets.admission import FORCE_CPU

_SWITCHES = {"1": True, "0": False}  # the JavaScript API ignores a switch that is no boolean


def of_workaround(setting: Setting, target: str) -> dict[str, str]:
    """By language. The native WebGPU provider gets both, since it stands in for the browser's."""
    code = {}
    if not target.startswith("ort:"):
        code["JavaScript"] = _javascript(setting, "wasm" if target.startswith("web-wasm") else "webgpu")
    if target.startswith("ort"):
        code["Python"] = _python(setting)
    return code


def _javascript(setting: Setting, provider: str) -> str:
    options: dict[str, Any] = {"name": provider}
    options |= {key: _SWITCHES.get(value, value) for key, value in setting.provider_options.items()}
    if setting.on_cpu:
        options[FORCE_CPU] = setting.on_cpu
    members = ", ".join(f"{key}: {json.dumps(value)}" for key, value in options.items())
    level = f'  graphOptimizationLevel: "{setting.optimization}",\n' if setting.optimization else ""
    return f"await ort.InferenceSession.create(model, {{\n  executionProviders: [{{ {members} }}],\n{level}}});"


def _python(setting: Setting) -> str:
    options = dict(setting.provider_options) | ({FORCE_CPU: "\n".join(setting.on_cpu)} if setting.on_cpu else {})
    lines = [f"options.add_provider_for_devices([device], {options!r})"] if options else []
    if level := setting.optimization:
        name = "DISABLE_ALL" if level == "disabled" else f"ENABLE_{level.upper()}"
        lines.append(f"options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{name}")
    return "\n".join(lines)
