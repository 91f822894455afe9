"""The errors that users are meant to see."""


class OrtdiffError(Exception):
    """The comparison could not be made. The message names the cause; the command line exits with 2."""


class CannotRun(OrtdiffError):
    """The CPU rejects a node or its inputs."""


class TargetFailed(OrtdiffError):
    """Carries the runtime's own message."""
