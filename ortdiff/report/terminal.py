"""The report for a terminal: the verdict first, and one screen unless more is asked for."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from rich.segment import Segment
from rich.style import Style

from ortdiff.findings import CAUSES, OF_THE_FILE
from ortdiff.report import drilldown, generation, reasons, summary
from ortdiff.report.data import FindingReport, Report
from ortdiff.report.lines import BOLD, DIM, GREEN, RED, VERDICT_STYLES, YELLOW, Line, indent, paragraph
from ortdiff.report.names import cells, short_names
from ortdiff.report.table import node_table
from ortdiff.report.verdict import NO_RUNTIME, UNSTABLE
from ortdiff.results import severity
from ortdiff.text import counted, name_matches, plain, shape_text

MAX_LINES = 50
NOTE_LINES = 10
OUTPUT_ROWS = 3
BUDGET_ROWS = 4
TABLE_ROWS = 8
TABLE_FRAME = 2  # its titles and its caption
FINDINGS_IN_FULL = 3  # before room goes to naming further ones
KIND_WIDTH = 10
BARS = "▁▂▃▄▅▆▇█"  # one for each decade of error, from 1e-7 of the range
GLOSSES = {  # for the kinds whose name does not explain itself
    "amplifier": "correct, but it magnifies error",
    "hazard": "may go wrong on a user's GPU",
    "reference": "the CPU is the side that is off",
}


@dataclass(frozen=True)
class View:
    """What to print beyond the one screen."""

    all: bool = False
    sort: str | None = None
    filter: tuple[str, ...] = ()
    node: tuple[str, ...] = ()


def render(report: Report, width: int, view: View | None = None) -> list[Line]:
    view = view or View()
    screen = _Screen(report, width, complete=view.all)
    if view.all or view.sort or view.filter:
        nodes = summary.selected_nodes(report, view.sort, view.filter)
        table = node_table(report, nodes, width, every_output=True) if nodes else [[Segment("No node matches.")]]
        sections = screen.sections(table)
    else:
        sections = screen.sections()
    label = reasons.labeller(report)
    for glob in view.node:
        matches = [node for node in report.nodes if name_matches(node.name, glob)]
        sections += [drilldown.render(node, label(node), width) for node in matches]
        if not matches:
            sections.append(paragraph(f"No node that matches {glob} ran with these inputs.", width))
    return [line for section in sections if section for line in (*section, [])][:-1]


class _Screen:
    def __init__(self, report: Report, width: int, *, complete: bool) -> None:
        self._report, self._width, self._complete = report, width, complete
        labels = short_names((node.name for node in report.nodes), width - KIND_WIDTH - 2)
        self._label: Callable[[str], str] = lambda name: labels.get(name) or plain(name)

    def sections(self, table: list[Line] | None = None) -> list[list[Line]]:
        head, chart, notes = (
            self._head(),
            self._generation() + self._outputs() + self._budget() + self._depth(),
            self._notes(),
        )
        if not summary.is_one_graph(self._report):  # every finding counts
            findings = [line for each in summary.ordered_findings(self._report) for line in self._finding(each)]
            return [head, findings, table or [], notes]
        command = [[Segment(plain(self._report.command), BOLD + GREEN)]] if self._report.command else []
        room = MAX_LINES - len(head) - len(chart) - len(notes) - 2 * len(command) - 4  # a blank line between sections
        findings = self._findings(room - TABLE_FRAME)
        table = table or self._short_table(min(room - len(findings) - TABLE_FRAME, TABLE_ROWS))
        return [head, findings, table, chart, notes, command]

    def _short_table(self, rows: int) -> list[Line]:
        """A tiny graph whole. Of a larger one, a node for each cause, unless its figures are NaN and so say nothing."""
        nodes = self._report.nodes
        errors = {node.name: severity(summary.worst_output(node)) for node in nodes}
        if not any(errors.values()):
            return self._text("No node's values differ from the CPU's; --all lists them", 1, DIM)
        if len(nodes) <= rows:
            return node_table(self._report, nodes, self._width)
        causes = [f for f in summary.ordered_findings(self._report) if f.fails and f.kind in CAUSES][: max(rows, 0)]
        shown = {next((name for name in f.nodes if 0 < errors.get(name, 0) < math.inf), None) for f in causes}
        table = [node for node in nodes if node.name in shown]
        hint = self._text("--all lists every node's figures; --sort local ranks them by the error made there", 1, DIM)
        return (node_table(self._report, table, self._width) if table else []) + hint

    def _text(self, text: str, limit: int, style: Style | None = None, lead: Segment | None = None) -> list[Line]:
        return paragraph(text, self._width, style, lead=lead, limit=None if self._complete else limit)

    def _head(self) -> list[Line]:
        report = self._report
        word = Segment(f"{summary.verdict_word(report)}  ", BOLD + (GREEN if report.passed else RED))
        lines = self._text(summary.verdict_text(report), 5, BOLD, word)
        if notice := summary.simulation_notice(report):
            lines += self._text(notice, 2, YELLOW, indent(6))
        if cure := reasons.cure(report):
            lines += self._text(cure, 4, YELLOW, indent(6))
        model, runtimes, placement = summary.setup_parts(report)
        return lines + self._text(f"{model} · {placement}", 2, DIM, indent(6)) + self._text(runtimes, 2, DIM, indent(6))

    def _findings(self, room: int) -> list[Line]:
        findings = summary.ordered_findings(self._report)
        if self._complete:
            return [line for finding in findings for line in self._finding(finding)]
        findings = [finding for finding in findings if finding.rule != NO_RUNTIME]  # the head has said it
        aside = [finding for finding in findings if _is_aside(finding, findings)]
        findings = [finding for finding in findings if not _is_aside(finding, findings)]
        blocks: list[list[Line]] = []
        for number, finding in enumerate(findings):
            left = room - sum(map(len, blocks)) - (number + 1 < len(findings) or bool(aside))
            block = self._finding(finding)
            if number == 0:
                block = block[:left]
            elif number >= FINDINGS_IN_FULL or len(block) > left:
                block = self._finding(finding, brief=True)
            if len(block) > left:
                break
            blocks.append(block)
        shown = findings[: len(blocks)]
        hidden = Counter(finding.kind for finding in findings[len(blocks) :] + aside)
        if hidden:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in hidden.items())
            blocks.append(self._text(f"--all shows {counted(hidden.total(), 'more finding')}: {kinds}", 1, DIM))
        for number, finding in enumerate(shown):
            full = self._finding(finding)
            if sum(map(len, blocks)) - len(blocks[number]) + len(full) <= room:
                blocks[number] = full
        return [line for block in blocks for line in block]

    def _finding(self, finding: FindingReport, *, brief: bool = False) -> list[Line]:
        style = (
            (BOLD + RED) if finding.fails else DIM if summary.why_it_passes(finding) else VERDICT_STYLES[finding.kind]
        )
        kind, margin = Segment(f"{finding.kind:<{KIND_WIDTH}}", style), indent(KIND_WIDTH)
        lines = self._text(summary.blamed(finding, self._label), 2 if brief else 4, BOLD, kind)
        gloss = "if converted" if finding.rule == "hazard/float16-unfit" else GLOSSES.get(finding.kind)
        gloss = None if finding.rule.startswith(OF_THE_FILE) else gloss  # no GPU has a part in those
        if circumstances := "; ".join(filter(None, (gloss, summary.circumstances(finding, self._report)))):
            room = self._width - sum(cells(segment.text) for segment in lines[-1]) - cells(circumstances)
            tail = [indent(room), Segment(circumstances, DIM)]
            lines = [*lines[:-1], lines[-1] + tail] if room >= 2 else lines + self._text(circumstances, 1, DIM, margin)
        lines += self._text(finding.message, 1 if brief else 5, None, margin)
        if why := summary.why_it_passes(finding):
            lines += self._text(f"does not fail: {why}" if finding.excused else why, 1 if brief else 2, DIM, margin)
        if why := reasons.why_it_fails(finding, self._report):
            lines += self._text(why, 1 if brief else 2, RED, margin)
        if not brief:
            if finding.fix:
                lines += self._text(f"fix: {finding.fix}", 3, GREEN, margin)
            for remark in finding.remarks:
                lines += self._text(remark, 3, None, margin)
        return lines

    def _generation(self) -> list[Line]:
        if not (generated := self._report.generation):
            return []
        lead, margin = Segment(f"{'generated':<{KIND_WIDTH}}", DIM), indent(KIND_WIDTH)
        lines = self._text(generation.headline(generated), 2, RED if generated.first_wrong is not None else None, lead)
        for who, text in generation.texts(generated):
            lines += self._text(text, 2, None, Segment(f"{margin.text}{who:<7}", DIM))
        for text in generation.details(generated):
            lines += self._text(text, 2, None, margin)
        if len(errors := [math.inf if error is None else error for error in generated.errors]) > 1 and any(errors):
            lead = Segment(f"{margin.text}error by token ", DIM)
            lines.append([lead, *_bars(errors, self._width - len(lead.text))])
        return lines

    def _outputs(self) -> list[Line]:
        outputs = summary.ordered_outputs(self._report)
        real = [tensor for tensor in outputs if not tensor.is_cache] or outputs
        shown = outputs if self._complete or len(outputs) <= OUTPUT_ROWS else real[: OUTPUT_ROWS - 1]
        labels = short_names((tensor.name for tensor in outputs), self._width // 4)
        lines = []
        for number, tensor in enumerate(shown):
            text, why = summary.figures_text(tensor), reasons.why_output_passes(tensor, self._report)
            shape = f" ({shape_text(tensor.shape)})" if self._width >= 100 else ""
            lead = Segment(f"{'' if number else 'outputs':<{KIND_WIDTH}}", DIM)
            lines += self._text(
                f"{labels[tensor.name]}{shape}: {text}", 1, None if tensor.within_tolerance or why else RED, lead
            )
            is_exact = not (tensor.atol or tensor.user_measures or summary.decisions(tensor))
            if not is_exact and (measures := summary.measures_text(tensor)):
                lines += self._text(measures, 2, None, indent(KIND_WIDTH + 2))
            if why:
                lines += self._text(why, 2, GREEN, indent(KIND_WIDTH + 2))
        if rest := outputs[len(shown) :]:
            more = counted(len(rest), "cache tensor") if all(t.is_cache for t in rest) else f"{len(rest):,} more"
            beyond = sum(not tensor.within_tolerance for tensor in rest)
            lines += self._text(f"and {more}, {beyond or 'none'} beyond tolerance", 1, DIM, indent(KIND_WIDTH))
        return lines

    def _budget(self) -> list[Line]:
        """Where it only repeats the findings, it is left out."""
        budget, named = self._report.budget, [set(finding.nodes) for finding in self._report.findings if finding.effect]
        if budget is None or (budget and all(set(entry.nodes) in named for entry in budget)):
            return []
        rows = summary.budget_rows(self._report, self._label)[: None if self._complete else BUDGET_ROWS]
        title = "the share of the outputs' error that goes when a group of nodes is computed exactly"
        lines = self._text(
            title if rows else "no group of nodes makes as much as 2% of the outputs' error",
            1,
            DIM,
            Segment(f"{'budget':<{KIND_WIDTH}}", DIM),
        )
        for share, ops, nodes in rows:
            lines += self._text(f"{ops}: {nodes}", 1, None, Segment(f"{share:>{KIND_WIDTH + 4}}  ", BOLD))
        return lines

    def _depth(self) -> list[Line]:
        errors = [severity(summary.worst_output(node)) for node in self._report.nodes if node.ran_on != "host"]
        if len(errors) < 2 or not any(errors):
            return []
        peak = "NaN or a wrong shape" if max(errors) == math.inf else f"{drilldown.share(max(errors))} of the range"
        lead, tail = Segment("error along the graph ", DIM), Segment(f" up to {peak}", DIM)
        return [[lead, *_bars(errors, self._width - len(lead.text) - len(tail.text)), tail]]

    def _notes(self) -> list[Line]:
        notes = summary.notes(self._report, self._label)
        for limit in (3, 2, 1):
            lines = [line for note in notes for line in self._text(note, limit, DIM, Segment("· ", DIM))]
            if self._complete or len(lines) <= NOTE_LINES:
                return lines
        more = f"--all shows {counted(len(lines) - NOTE_LINES + 1, 'more note')}"
        return lines[: NOTE_LINES - 1] + self._text(more, 1, DIM, Segment("· ", DIM))


def _is_aside(finding: FindingReport, findings: list[FindingReport]) -> bool:
    """It would only repeat another finding, or draw the eye from the cause of a failure."""
    if finding.fails or finding.excused or finding.rule == UNSTABLE:
        return False
    if finding.kind == "hazard":  # one that has come true
        return any(other.fails and other.kind == "boundary" and other.nodes == finding.nodes for other in findings)
    return any(
        (other.fails and other.kind in CAUSES)
        or (other.rule == UNSTABLE and finding.kind in ("amplifier", "reference"))
        for other in findings
    )


def _bars(errors: list[float], room: int) -> list[Segment]:
    count, bars = min(len(errors), room, 60), []
    for column in range(count):
        error = max(errors[column * len(errors) // count : (column + 1) * len(errors) // count])
        level = round(math.log10(min(max(error, 1e-7), 1.0))) + 7
        bars.append(Segment(BARS[level], RED if level >= 5 else YELLOW if level >= 3 else GREEN))
    return bars
