import ast
from pathlib import Path

import ortdiff

LAYERS = ["cli", "workflows", "report", "gate", "repair", "search", "observe", "judge", "targets", "webgpu", "model"]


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
