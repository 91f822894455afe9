"""The places where a piece of graph can run. Each kind of target is imported only when it is asked for."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ortdiff.errors import OrtdiffError
from ortdiff.text import closest

if TYPE_CHECKING:
    from ortdiff.targets.base import Target, TargetSettings

DEVICE = "device:"  # and the file that it sent back

_RUNTIME_SETTINGS = ("provider_options", "optimization", "session_options")
_WEB_SETTINGS = (*_RUNTIME_SETTINGS, "adapter", "browser", "serve")
_VERSIONED = {
    "web": _WEB_SETTINGS,
    "web-jsep": _WEB_SETTINGS,
    "web-wasm": ("optimization", "session_options", "browser", "serve"),
    "transformers.js": _WEB_SETTINGS,
}
_SETTINGS = {
    "wgpu": ("adapter", "arithmetic", "kernels"),
    "ort-webgpu": (*_RUNTIME_SETTINGS, "adapter"),
    **_VERSIONED,
    "ort:PROVIDER": _RUNTIME_SETTINGS,
    "device:FILE": _RUNTIME_SETTINGS,
}


def open_target(name: str, settings: "TargetSettings") -> "Target":
    """Start the target that `--target name` means."""
    kind = _kind(name)
    _refuse_foreign_settings(name, kind, settings)
    if kind == "device:FILE":
        raise OrtdiffError(f"nothing can be run on {name}, which is a result; only a comparison and `fix` take one")
    if kind == "wgpu":
        from ortdiff.targets.wgpu import WgpuTarget

        return WgpuTarget(settings)
    if name.lower() == "ort:cpu":
        from ortdiff.targets.cpu import CpuTarget

        return CpuTarget(settings)
    if kind == "ort:PROVIDER":
        from ortdiff.targets.isolated import ProviderTarget

        return ProviderTarget(name, settings)
    if kind == "ort-webgpu":
        from ortdiff.targets.ort_webgpu import OrtWebGpuTarget

        return OrtWebGpuTarget(settings, name)
    from ortdiff.targets.web.target import WebTarget

    return WebTarget(name, settings)


def share_settings(names: Sequence[str], settings: "TargetSettings") -> list["TargetSettings"]:
    """For each of these targets, the settings that apply to it. Raises for one that applies to none of them."""
    from ortdiff.targets.session_options import CAPTURE

    kinds, defaults = [_kind(name) for name in names], type(settings)()
    can_capture = [kind in ("ort-webgpu", "device:FILE") or _SETTINGS[kind] == _WEB_SETTINGS for kind in kinds]
    taken = [
        {*_SETTINGS[kind], "timeout"} - ({"provider_options"} if name.lower() == "ort:cpu" else set())
        for name, kind in zip(names, kinds, strict=True)
    ]
    shares = []
    for name, kind, own, captures in zip(names, kinds, taken, can_capture, strict=True):
        share = dataclasses.replace(settings, **{key: getattr(defaults, key) for key in set().union(*taken) - own})
        _refuse_foreign_settings(name, kind, share)
        if any(can_capture) and not captures:
            others = {key: text for key, text in share.session_options.items() if key != CAPTURE}
            share = dataclasses.replace(share, session_options=others)
        shares.append(share)
    return shares


def releases_between(kind: str, old: str, new: str, *, nightlies: bool = False) -> list[str]:
    """The names of the targets from `kind@old` to `kind@new`, both included, the oldest first."""
    from ortdiff.targets.web.release import package_of

    versions = package_of(_kind(f"{kind}@{old}..{new}")).between(old, new, nightlies=nightlies)
    return [f"{kind}@{version}" for version in versions]


def _kind(name: str) -> str:
    if name.startswith(DEVICE):
        return "device:FILE"
    stated, pinned, _ = name.partition("@")
    kind = "ort:PROVIDER" if name.startswith("ort:") else stated
    if kind not in _SETTINGS:
        known = [*(known for known in _SETTINGS if ":" not in known), "ort:cpu", "ort:cuda"]
        raise OrtdiffError(f"unknown target {name!r}; the targets are {', '.join(_SETTINGS)}{closest(kind, known)}")
    if pinned and kind not in (*_VERSIONED, "ort-webgpu"):
        raise OrtdiffError(f"target {stated!r} takes no @version; only {', '.join(_VERSIONED)} do")
    return kind


def _refuse_foreign_settings(name: str, kind: str, settings: "TargetSettings") -> None:
    defaults = type(settings)()
    for field in dataclasses.fields(settings):
        takers = [other for other, accepted in _SETTINGS.items() if field.name in accepted]
        if takers and kind not in takers and getattr(settings, field.name) != getattr(defaults, field.name):
            option = "--" + field.name.replace("_", "-").replace("options", "option")
            raise OrtdiffError(f"{option} does not apply to target {name!r}, only to {', '.join(takers)}")
