"""Everything that can be asked of a comparison."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ortdiff.findings import Kind
from ortdiff.requirement import Requirement
from ortdiff.text import name_matches
from ortdiff.user_measures import UserMeasure

if TYPE_CHECKING:
    from ortdiff.model.load import ModelSource
    from ortdiff.targets.base import TargetSettings

REPORTS = ("json", "html", "junit", "markdown")  # the options that name a report file
SORT_KEYS = ("order", "name", "op", "verdict", "atol", "rtol", "avg", "median", "error", "local")


@dataclass(frozen=True)
class Rule:
    """Concerns the nodes that match one of the globs in `node` and one in `op`. Either may be left empty."""

    node: tuple[str, ...] = ()
    op: tuple[str, ...] = ()

    def matches(self, node_name: str, op: str) -> bool:
        return all(
            not globs or any(name_matches(name, glob) for glob in globs)
            for name, globs in ((node_name, self.node), (op, self.op))
        )

    def __str__(self) -> str:
        parts = {"node": self.node, "op": self.op}
        return ", ".join(f"{key} {' or '.join(globs)}" for key, globs in parts.items() if globs) or "any node"


@dataclass(frozen=True)
class Tolerance(Rule):
    atol: float | None = None
    rtol: float | None = None


@dataclass(frozen=True)
class Waiver(Rule):
    kind: tuple[Kind, ...] = ()  # empty: every kind
    reason: str = ""


@dataclass(frozen=True)
class Options:
    """Each field is a command-line option, a configuration key and a keyword of `ortdiff.compare`.

    Where `target` or `against` is given several times, each combination has options of its own.
    """

    target: str | None = None  # by default our own kernels, with ONNX Runtime's provider beside them
    against: "ModelSource | None" = None
    node: tuple[str, ...] = ()  # globs of the nodes to look at closely
    repro: Path | None = None
    workaround: bool = True
    fp16: bool = False  # list the nodes that would not survive float16
    budget: bool = False  # rank what the outputs' error is made of, also if they pass

    inputs: Any = None  # see ortdiff.model.inputs
    seed: int = 0
    dims: dict[str, int] = field(default_factory=dict)
    save_inputs: Path | None = None
    text: tuple[str, ...] = ()
    text_pair: tuple[str, ...] = ()
    image: tuple[Path, ...] = ()
    audio: tuple[Path, ...] = ()
    generate: int | None = None  # new tokens to decode on both sides

    adapter: str | None = None
    arithmetic: Literal["low", "high"] | None = None
    kernels: tuple[Path, ...] = ()
    provider_options: dict[str, str] = field(default_factory=dict)
    session_options: dict[str, str] = field(default_factory=dict)
    optimization: Literal["disabled", "basic", "extended", "layout", "all"] = "all"
    browser: str | None = None
    serve: int | None = None
    timeout: float = 300.0

    atol: float | None = None
    rtol: float | None = None
    tolerances: tuple[Tolerance, ...] = ()
    require: tuple[Requirement, ...] = ()
    measure: tuple[UserMeasure, ...] = ()
    fail_on: tuple[Kind, ...] = ()
    allow: tuple[Kind, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    baseline: Path | None = None

    json: Path | None = None
    html: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None
    all: bool = False
    sort: str | None = None
    filter: tuple[str, ...] = ()

    config: Path | None = None  # the file that supplied some of these

    @property
    def checks_both(self) -> bool:
        """Our own kernels, and ONNX Runtime's provider beside them."""
        return not (self.target or self.kernels or self.arithmetic)

    @property
    def own_files(self) -> list[Path]:
        """The user's code and configuration, which nothing may overwrite."""
        return [*self.kernels, *(measure.path for measure in self.measure), *filter(None, [self.config])]

    @property
    def has_tolerances(self) -> bool:
        return self.atol is not None or self.rtol is not None or bool(self.tolerances)

    def tolerance_for(self, node_name: str, op: str) -> tuple[float | None, float | None]:
        """A node's atol and rtol; None is the default. A later rule overrides an earlier one."""
        atol, rtol = self.atol, self.rtol
        for rule in self.tolerances:
            if rule.matches(node_name, op):
                atol = atol if rule.atol is None else rule.atol
                rtol = rtol if rule.rtol is None else rule.rtol
        return atol, rtol

    def waives_outputs(self, node_name: str, op: str) -> bool:
        """Whether a waiver that names this node covers the outputs that drift from it."""
        waivers = (waiver for waiver in self.waivers if not waiver.kind or "output" in waiver.kind)
        return any((waiver.node or waiver.op) and waiver.matches(node_name, op) for waiver in waivers)

    def wants_detail(self, node_name: str) -> bool:
        return any(name_matches(node_name, glob) for glob in self.node)

    def target_settings(self) -> "TargetSettings":
        from ortdiff.targets.base import TargetSettings

        return TargetSettings(
            adapter=self.adapter,
            arithmetic=self.arithmetic,
            kernels=self.kernels,
            provider_options=self.provider_options,
            session_options=self.session_options,
            optimization=self.optimization,
            browser=self.browser,
            serve=self.serve,
            timeout=self.timeout,
        )
