"""The adapters that ONNX Runtime's Dawn library may use.

Its plugin does not say which adapter it took, so wgpu lists them and the plugin is held to one.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ortdiff.errors import OrtdiffError

if TYPE_CHECKING:
    from ortdiff.webgpu.adapters import Adapter as WgpuAdapter

BACKEND = {"darwin": "Metal", "win32": "D3D12"}.get(sys.platform, "Vulkan")
# Where Dawn rejects an adapter, a software one must not move up and run under its name.
_SOFTWARE_DRIVERS = {"llvmpipe": "*lvp*", "swiftshader": "*swiftshader*"}


@dataclass(frozen=True)
class Adapter:
    name: str
    has_f16: bool  # in wgpu
    is_software: bool
    index: int = 0
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def provider_options(self) -> dict[str, str]:
        return {"adapterIndex": str(self.index)} if self.index else {}


class Survey:
    """For a child process, which spares its parent the time, the memory and any crash of the drivers."""

    def candidates(self, wanted: str | None, swiftshader_manifest: Path | None) -> list[Adapter]:
        """The best first."""
        from ortdiff.webgpu.adapters import choose_adapter, list_adapters

        last = []
        if swiftshader_manifest:
            driver = dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), str(swiftshader_manifest))
            last = [Adapter(f"SwiftShader, {BACKEND}", False, True, 0, driver)]
            if wanted and wanted.casefold() == "swiftshader":
                return last
        if wanted is None:
            return [*(in_dawn(found) for found in list_adapters() if found.backend == BACKEND), *last]
        return [in_dawn(choose_adapter(wanted))]


def in_dawn(chosen: "WgpuAdapter") -> Adapter:
    """Dawn numbers its adapters best first, as wgpu's are listed."""
    from ortdiff.webgpu.adapters import list_adapters

    usable = [found for found in list_adapters() if found.backend == BACKEND]
    # wgpu lists a GPU once for each backend, and on Windows may rank its Vulkan driver first.
    twins = [found for found in usable if found.name == chosen.name and not found.is_software]
    if chosen not in usable and not twins:
        raise OrtdiffError(f"ONNX Runtime's WebGPU provider needs a {BACKEND} adapter, which {chosen} is not")
    same = chosen if chosen in usable else twins[0]
    index = usable.index(same)
    earlier = " ".join(found.name for found in usable[: index + 1]).casefold()
    later = ",".join(files for name, files in _SOFTWARE_DRIVERS.items() if name not in earlier)
    return Adapter(str(same), same.has_f16, same.is_software, index, {"VK_LOADER_DRIVERS_DISABLE": later})
