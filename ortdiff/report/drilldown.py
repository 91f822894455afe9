"""One node in the terminal, as `--node` shows it."""

import math

from rich.segment import Segment

from ortdiff.report import summary
from ortdiff.report.lines import BOLD, CYAN, DIM, VERDICT_STYLES, Line, paragraph
from ortdiff.results import NodeDetail, NodeReport, TensorRange, TensorReport, severity
from ortdiff.text import percent, plain, shape_text

LABEL_WIDTH = 13
BAR_WIDTH = 24


def render(node: NodeReport, verdict: str, width: int) -> list[Line]:
    def row(label: str, text: str) -> list[Line]:
        return paragraph(plain(text), width, lead=_label(label))

    lines = paragraph(plain(node.name), width, BOLD, lead=Segment(f"{verdict:<{LABEL_WIDTH}}", VERDICT_STYLES[verdict]))
    for label, text in facts(node):
        lines += row(label, text)
    if node.detail:
        lines += _worst_elements(node.detail, width) + _histogram(node.detail)
    return lines


def facts(node: NodeReport) -> list[tuple[str, str]]:
    """Labelled sentences about a node, which the HTML report shows too."""
    context = [node.op, "a shape or constant" if node.ran_on == "host" else summary.PLACES[node.ran_on]]
    if node.scope:
        context.append(f"inside {node.scope}")
    if node.iteration is not None:
        context.append(f"worst in iteration {node.iteration}")
    if node.healed:
        context.append("healed, so the figures restart here")
    rows = [("op", ", ".join(context))]
    detail = node.detail
    if detail is None:
        return rows + [("output", f"{tensor.name}: {_type(tensor.dtype, tensor.shape)}") for tensor in node.outputs]
    if detail.attributes:
        rows.append(("attributes", ", ".join(f"{key}={value}" for key, value in detail.attributes.items())))
    rows += [("input", f"{span.name}: {_span(span)}") for span in detail.inputs]
    rows.append(("output", detail.tensor))
    sides = {"on CPU": detail.reference, "on target": detail.target}
    rows += [(label, _span(span)) for label, span in sides.items() if span]
    for tensor in node.outputs:
        if tensor.name == detail.tensor:
            rows += [("figures", summary.figures_text(tensor)), ("error", _error(tensor, detail))]
    rows.append(("where", f"{detail.where} ({detail.basis} error)" if detail.worst else detail.where))
    return rows


def share(error: float) -> str:
    """An error as a share of its tensor's range, in eight characters."""
    return "NaN/inf" if error == math.inf else ">9,999%" if error >= 99.995 else percent(error)


def _error(tensor: TensorReport, detail: NodeDetail) -> str:
    text = share(severity(tensor)) + " of its range" * (severity(tensor) < math.inf)
    if tensor.local_error == math.inf:
        text = "NaN/inf made here"
    elif tensor.local_error is not None:
        text += f"; {share(tensor.local_error)} made here"
    if detail.inherited_error is not None and tensor.error and tensor.atol:
        text += f", {share(detail.inherited_error * tensor.error / tensor.atol)} inherited"
    return text


def _type(dtype: str, shape: list[int] | None) -> str:
    return dtype if shape is None else f"{dtype} [{shape_text(shape)}]"


def _span(span: TensorRange) -> str:
    text = _type(span.dtype, span.shape)
    if span.low is not None:
        text += f", all {span.low:.8g}" if span.low == span.high else f", from {span.low:.6g} to {span.high:.6g}"
    return text + (f", {span.nonfinite:,} NaN or infinite" if span.nonfinite else "")


def _label(text: str) -> Segment:
    return Segment(f"  {text:<{LABEL_WIDTH - 2}}", DIM)


def _worst_elements(detail: NodeDetail, width: int) -> list[Line]:
    lines = []
    for number, element in enumerate(detail.worst):
        text = f"{element.index} reference {element.reference}, target {element.target}"
        if element.ulps is not None:
            text += f", {element.ulps:,} ULP"
        lines += paragraph(plain(text), width, lead=_label("" if number else "worst"))
    return lines


def _histogram(detail: NodeDetail) -> list[Line]:
    if not detail.worst:
        return []
    tallest = math.log1p(max(item.count for item in detail.histogram))
    lines = [[_label("histogram"), Segment("elements by error, as a share of the range", DIM)]]
    for item in filter(lambda item: item.count, detail.histogram):
        bar = "█" * math.ceil(BAR_WIDTH * math.log1p(item.count) / tallest)
        lines.append([_label(""), Segment(f"{item.label:<11}{item.count:>11,} "), Segment(bar, CYAN)])
    return lines
