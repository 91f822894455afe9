"""What a report says of a device, and of what could not be measured there."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path

from ortdiff.devices.arithmetic import Arithmetic
from ortdiff.devices.result import Adapter, Device, Result
from ortdiff.report.arithmetic import checks_of
from ortdiff.targets.runtime import NO_F16
from ortdiff.text import counted, listed

# In each list, a later name also occurs in the user agents of the earlier ones.
_BROWSERS = {
    "Edge": r"Edg\w*",
    "Samsung Internet": "SamsungBrowser",
    "Firefox": "(?:Firefox|FxiOS)",
    "Chromium": "(?:Chrome|CriOS)",
    "Safari": "Version",
}
_SYSTEMS = {"Android": "Android", "iOS": "iPhone|iPad", "macOS": "Mac", "Windows": "Windows", "ChromeOS": "CrOS"}
_MOST_FAILURES = 3


def system_of(device: Device) -> str:
    return next((name for name, sign in _SYSTEMS.items() if re.search(sign, device.agent)), "Linux")


def browser_of(device: Device) -> str:
    found = ((name, re.search(rf"{sign}/(\d{{1,4}})", device.agent)) for name, sign in _BROWSERS.items())
    name = next((f"{name} {match[1]}" for name, match in found if match), "an unknown browser")
    return f"{name} on {system_of(device)}"


def description(runtime: str, device: Device, adapter: Adapter) -> str:
    unnamed = "software adapter" if adapter.software else "unnamed adapter"
    name = adapter.description or f"{adapter.vendor} {adapter.architecture}".strip() or unnamed
    return ", ".join([runtime, browser_of(device), name[:80], *[NO_F16] * ("shader-f16" not in adapter.features)])


def no_adapter(device: Device) -> str:
    if not device.secure:
        return "the page was opened without https, where browsers hide WebGPU; host the site with https"
    return f"the device has no WebGPU ({browser_of(device)}), so the model cannot run on its GPU at all"


def notes_on_device(result: Result, adapter: Adapter) -> Iterator[str]:
    if arithmetic := _arithmetic(result.arithmetic):
        division, *others = checks_of(arithmetic)
        if not division.is_fine:
            yield f"The device's division is {division.text}."
        if coarse := [f"{check.label}: {check.text}" for check in others if not check.is_fine]:
            yield f"The device's arithmetic is coarse in {'. In '.join(coarse)}."
    buffers, size = (adapter.limits.get(f"maxStorageBuffer{name}", 0) for name in ("sPerShaderStage", "BindingSize"))
    yield (
        f"A shader there binds {buffers} buffers of up to {size >> 20:,} MiB. Each node ran from WebAssembly's "
        "tensors, so its figures are its own error."
    )


def notes_on_failures(result: Result) -> Iterator[str]:
    """Those that repeated alone are told elsewhere."""
    sets = [each for model in result.models for each in model.sets]
    readings = (node for each in sets for chunk in each.chunks for session in chunk for node in session.nodes)
    repeated = {*(m.error for m in result.models), *(r.error for r in readings), *(each.stopped for each in sets)}
    others = dict.fromkeys(
        f"{failure.about} ({failure.error[:160]})" for failure in result.failures if failure.error not in repeated
    )
    if others:
        again = "" if result.stopped else ", but not when it tried again"
        yield f"The page failed during {listed(list(others), _MOST_FAILURES)}{again}."


def only_as_shipped(site: Path, *, has_halves: bool) -> str:
    return (
        f"Each node is right alone there, so the cause is {'the rounding of float16, ' * has_halves}fusion or a reused "
        f"buffer. `ortdiff {site}` looks for it on this machine."
    )


def not_measured(nodes: Sequence[str], why: str) -> str:
    return f"{counted(len(nodes), 'node')} could not be measured there, from {nodes[0]} on: {why.rstrip('.')}."


def not_judged(nodes: Sequence[str]) -> str:
    return f"Too little came home to judge {listed(nodes)}, where the backends differ; smaller inputs avoid that."


def judged_in_part(nodes: Sequence[str]) -> str:
    return f"Only the worst elements of {listed(nodes)} came home, so more may be wrong than are counted."


def cut_down(outputs: Sequence[str]) -> str:
    return (
        f"Only the elements of {listed(outputs)} that differ most came home, so the averages and measures look better "
        "than they are."
    )


def _arithmetic(figures: Mapping[str, str] | None) -> Arithmetic | None:
    try:
        return Arithmetic(*(float(figures[each.name]) for each in fields(Arithmetic))) if figures else None
    except (KeyError, ValueError):
        return None
