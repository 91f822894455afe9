"""Find and choose a WebGPU adapter."""

import os
import re
import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import wgpu

from ortdiff.errors import OrtdiffError
from ortdiff.webgpu.startup import shorten_startup

TYPES_BEST_FIRST = ["DiscreteGPU", "IntegratedGPU", "Unknown", "CPU"]
_LINUX_ADVICE = (
    "Install your GPU's driver or, without a GPU, Mesa's software one "
    "(Debian and Ubuntu: apt install mesa-vulkan-drivers; Fedora: dnf install mesa-vulkan-drivers)"
)


@dataclass(frozen=True)
class Adapter:
    index: int  # in `list_adapters()`
    name: str
    backend: str  # Vulkan, Metal, D3D12 or OpenGL
    driver: str
    is_software: bool
    has_f16: bool
    handle: Any = field(repr=False, compare=False)

    @property
    def shares_loads(self) -> bool:
        """Newer llvmpipe loads an address that is the same for a whole workgroup once, and not for each lane."""
        version = re.match(r"Mesa (\d+)", self.driver)
        return self.is_software and version is not None and int(version[1]) >= 26

    def __str__(self) -> str:
        return f"{self.name}, {self.backend}"


@cache
def list_adapters() -> tuple[Adapter, ...]:
    """Every adapter, the best first."""
    return tuple(
        Adapter(
            index,
            handle.info["device"],
            handle.info["backend_type"],
            handle.info["description"],
            handle.info["adapter_type"] == "CPU",
            "shader-f16" in handle.features,
            handle,
        )
        for index, handle in enumerate(sorted(_enumerate_quietly(), key=_rank))
    )


def choose_adapter(wanted: str | None = None) -> Adapter:
    """`wanted` is an index, or a part of an adapter's name, backend or driver."""
    adapters = list_adapters()
    if not adapters:
        advice = _LINUX_ADVICE if sys.platform == "linux" else "Install or update your GPU's driver"
        raise OrtdiffError(f"no WebGPU adapter was found. {advice}")
    if wanted is None:
        return adapters[0]
    by_index = [adapter for adapter in adapters if wanted == str(adapter.index)]
    if by_index:
        return by_index[0]
    if not (wanted.isdigit() and len(wanted) < 3):  # "4090" is a name, "2" is not
        for adapter in adapters:
            if wanted.casefold() in _searchable(adapter):
                return adapter
    choices = "; ".join(f"{adapter.index}: {adapter}" for adapter in adapters)
    raise OrtdiffError(f"no adapter matches {wanted!r}. Give an index or a part of a name: {choices}")


def _searchable(adapter: Adapter) -> str:
    # Mesa's Vulkan software driver is known as lavapipe, yet calls itself llvmpipe.
    alias = "lavapipe" if adapter.name.startswith("llvmpipe") and adapter.backend == "Vulkan" else ""
    return f"{adapter} {adapter.driver} {alias}".casefold()


def _rank(handle: Any) -> tuple[int, bool]:
    adapter_type = handle.info["adapter_type"]
    position = TYPES_BEST_FIRST.index(adapter_type if adapter_type in TYPES_BEST_FIRST else "Unknown")
    return position, handle.info["backend_type"] == "OpenGL"


def _enumerate_quietly() -> list[Any]:
    shorten_startup()
    # Mesa looks for a Wayland display under XDG_RUNTIME_DIR and complains if that is unset, unless given a full path.
    headless = not os.environ.get("XDG_RUNTIME_DIR") and "WAYLAND_DISPLAY" not in os.environ
    if headless:
        os.environ["WAYLAND_DISPLAY"] = os.devnull
    try:
        return list(wgpu.gpu.enumerate_adapters_sync())
    finally:
        if headless:
            del os.environ["WAYLAND_DISPLAY"]
