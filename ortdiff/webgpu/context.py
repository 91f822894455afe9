"""What the running kernel works with. It is implicit, so that an op is a plain function of its tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ortdiff.webgpu.device import Device

# A built-in kernel's f16 is guarded where WGSL defines no result. A user's runs as written.
NativeHalf: TypeAlias = Literal["guarded", "as written"]

_current: ContextVar["Context"] = ContextVar("ortdiff.webgpu")
current = _current.get


@dataclass
class Context:
    device: Device
    arithmetic: Literal["low", "high"] | None = None
    native_half: NativeHalf | None = None  # set where the running kernel's code is valid for f16 too
    half_sums: bool = False  # runtimes accumulate the running op in its own type
    launches: int = 0
    half_launches: int = 0  # of shaders that use f16

    @contextmanager
    def active(self) -> Iterator[None]:
        with self.device.lock:
            token = _current.set(self)
            try:
                yield
            finally:
                _current.reset(token)
