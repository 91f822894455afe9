"""What a target computes on."""

from dataclasses import dataclass

from ortdiff.errors import OrtdiffError


@dataclass(frozen=True)
class Adapter:
    name: str  # the driver's name for the device, which is the same under every target that reveals it
    has_f16: bool
    is_software: bool


class NoAdapter(OrtdiffError):
    """This machine has no adapter that the runtime accepts, or none for this model. Trying again is no use."""

    def __init__(self, reason: str, cure: str, details: str = "") -> None:
        """The `reason` is a few words for a verdict line. The `details` say what was tried."""
        super().__init__(reason, cure, details)
        self.reason, self.cure, self.details = reason, cure, details

    def __str__(self) -> str:
        return f"{self.reason}{f' ({self.details})' if self.details else ''}; {self.cure}"
