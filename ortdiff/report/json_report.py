"""The report as strict JSON, with one node or finding a line so that stored reports diff well."""

import json
from typing import Any

from ortdiff.report.data import Report
from ortdiff.report.matrix import Matrix


def render(report: Report | Matrix) -> str:
    return _laid_out(report.to_dict()) + "\n"


def _laid_out(document: dict[str, Any]) -> str:
    encode = json.JSONEncoder(allow_nan=False).encode  # `indent` would switch to the slow encoder
    members = []
    for key, value in document.items():
        if isinstance(value, list) and value:
            items = (_laid_out(item).replace("\n", "\n  ") if key == "runs" else encode(item) for item in value)
            members.append(f'"{key}": [\n  ' + ",\n  ".join(items) + "\n ]")
        else:
            members.append(f'"{key}": {encode(value)}')
    return "{\n " + ",\n ".join(members) + "\n}"
