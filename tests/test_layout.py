import ast
import re
from graphlib import TopologicalSorter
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


ROOT = Path(ortdiff.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports(module):
    """Those inside functions too."""
    for statement in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(statement, ast.ImportFrom) and statement.module in MODULES:
            for name in (f"{statement.module}.{alias.name}" for alias in statement.names):
                yield name if name in MODULES else statement.module


IMPORTS = {module: set(imports(module)) for module in MODULES if module != "ortdiff"}


def test_imports_run_down_the_layers():
    folders = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert folders == set(LAYERS)
    place = {module: LAYERS.index(layer) for module in IMPORTS if (layer := module.split(".")[1]) in LAYERS}
    assert [(one, other) for one in place for other in IMPORTS[one] if place.get(other, 99) < place[one]] == []


def test_imports_run_in_no_circle():
    TopologicalSorter(IMPORTS).prepare()


def test_the_manual_has_every_rule():
    root = Path(ortdiff.__file__).parent
    source = "".join(path.read_text("utf-8") for path in root.rglob("*.py"))
    manual = (root.parent / "docs/rules.md").read_text("utf-8")
    rules = set(re.findall(rf'"((?:{"|".join(KINDS)})/[a-z0-9-]+)"', source)) - {"boundary/resize", "hazard/resize"}
    assert len(rules) > 30
    assert [rule for rule in rules if f"| `{rule}` |" not in manual] == []
