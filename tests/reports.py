"""Reports made by hand, for the gate and the renderers."""

from ortdiff.report.data import FindingReport, Report
from ortdiff.results import NodeReport, OutputReport

HOSTILE_NAMES = [
    "[bold red]markup[/]",
    "\x1b[31mescape\x1b]0;title\x07",
    "line\nbreak\rand\x00null",
    "bidi\u202egnp.exe\u2066",
    "</script><img src=x onerror=window.hacked=1>",
    "]]><!-- &amp; \ufffe",
    "`tick` | pipe \\| ```",
    "[link](http://example.invalid) @someone {{ 7 * 7 }}",
    "宽字符" * 40,
]


def row(name, op="Add", verdict="ok", atol=0.0, ran_on="target", parents=(), **figures):
    figures = {"rtol": atol, "avg_diff": atol / 2, "median_diff": atol / 4, "error": atol} | figures
    figures.setdefault("within_tolerance", atol < 1e-3)
    tensor = OutputReport(f"{name}_out", [2, 8], "float32", atol, **figures)
    return NodeReport(name, op, ran_on, verdict, [tensor], parents=list(parents))


def finding(kind, nodes, **fields):
    return FindingReport(
        kind, nodes.split() if isinstance(nodes, str) else nodes, fields.pop("message", "why"), **fields
    )


def report(nodes, findings=(), target="wgpu", **fields):
    return Report("model.onnx", "onnxruntime 1.32.0", target, "an adapter", list(nodes), list(findings), **fields)


def hostile_report():
    nodes = [row(name, op=name, verdict="fault", atol=0.5) for name in HOSTILE_NAMES]
    findings = [
        finding("fault", [name], message=f"wrong at {name}", fix=name, remarks=[name], fails=True)
        for name in HOSTILE_NAMES
    ]
    made = report(nodes, findings, outputs=[node.outputs[0] for node in nodes], notes=list(HOSTILE_NAMES))
    made.model = made.target_description = HOSTILE_NAMES[1] + HOSTILE_NAMES[4]
    return made
