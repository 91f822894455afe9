import ast
import re
from pathlib import Path

import ortdiff
from ortdiff.findings import KINDS

LAYERS = [
    "cli",
    "workflows",
    "report",
    "gate",
    "recorder",
    "repair",
    "hunt",
    "devices",
    "verdict",
    "search",
    "lab",
    "observe",
    "judge",
    "targets",
    "webgpu",
    "model",
]


def imported_layers(path):
    for statement in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("ortdiff."):
            yield statement.module.split(".")[1]


def test_imports_run_down_the_layers():
    root = Path(ortdiff.__file__).parent
    upward = [
        (path.name, imported)
        for place, layer in enumerate(LAYERS)
        for path in (root / layer).rglob("*.py")
        for imported in imported_layers(path)
        if imported in LAYERS[:place]
    ]
    assert upward == []


def test_the_manual_has_every_rule():
    root = Path(ortdiff.__file__).parent
    source = "".join(path.read_text("utf-8") for path in root.rglob("*.py"))
    manual = (root.parent / "docs/rules.md").read_text("utf-8")
    rules = set(re.findall(rf'"((?:{"|".join(KINDS)})/[a-z0-9-]+)"', source)) - {"boundary/resize", "hazard/resize"}
    assert len(rules) > 30
    assert [rule for rule in rules if f"| `{rule}` |" not in manual] == []
