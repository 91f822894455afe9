"""The report's data and its renderers."""

import importlib
from typing import Any

# The option that names a report file: the module whose `render` fills it, and the option's help.
FORMATS = {
    "json": ("json_report", "Write a JSON report; - is standard output."),
    "html": ("html", "Write a self-contained page."),
    "junit": ("junit", "Write JUnit XML."),
    "markdown": ("markdown", "Write a job summary or pull-request comment."),
}


def renderer(module: str) -> Any:
    """Its `render`. The data knows its renderers only by name, and each is loaded when it is needed."""
    return importlib.import_module(f"{__name__}.{module}").render
