"""The report as JUnit XML: one test case for each finding and each graph output, and one for the other nodes.

A matrix has a suite for each run.
"""

from pathlib import PurePath
from xml.etree import ElementTree as xml

from ortdiff.report import generation, reasons, summary
from ortdiff.report.data import Report
from ortdiff.report.headline import headline_of, repair_lines
from ortdiff.report.matrix import Matrix, NotCompared
from ortdiff.text import plain, prose


def render(report: Report | Matrix) -> str:
    root = xml.Element("testsuites")
    if isinstance(report, Matrix):
        root.extend(_suite(run, report.title(number)) for number, run in enumerate(report.runs))
        xml.SubElement(root[0], "system-err").text = "\n".join([report.answer(), *map(plain, report.notes)])
    else:
        root.append(_suite(report, plain(f"{PurePath(report.model).name} on {report.target}")))
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *root):
        element.attrib.update({key: str(len(list(element.iter(tag)))) for key, tag in tags.items()})
    root.set("name", "ortdiff")
    xml.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + xml.tostring(root, "unicode") + "\n"


def _suite(report: Report | NotCompared, name: str) -> xml.Element:
    suite = xml.Element("testsuite", name=name)

    def case(title: str) -> xml.Element:
        return xml.SubElement(suite, "testcase", classname=f"ortdiff.{name.replace('.', '_')}", name=title)

    if isinstance(report, NotCompared):
        xml.SubElement(case("the comparison"), "error", message=" ".join(prose(report.error)))
        return suite
    for finding in summary.ordered_findings(report):
        lines = summary.explanation(finding, report) or [""]
        test = case(f"{finding.kind}: {summary.blamed(finding)}")
        if finding.fails:
            tag = "error" if finding.incomplete else "failure"  # as the exit status is 2, not 1
            xml.SubElement(test, tag, type=finding.kind, message=lines[0]).text = "\n".join(lines)
            continue
        if finding.excused or finding.kind == "unchecked":  # neither is a pass
            xml.SubElement(test, "skipped", message=plain(finding.excused or lines[0]))
        xml.SubElement(test, "system-out").text = "\n".join(lines)
    for tensor in report.outputs:
        if (why := reasons.why_output_passes(tensor, report)) or tensor.within_tolerance:
            text = plain("; ".join(filter(None, [summary.figures_text(tensor), summary.measures_text(tensor), why])))
            xml.SubElement(case(f"output: {plain(tensor.name)}"), "system-out").text = text
    generated = generation.lines(report.generation) if report.generation else []
    if report.generation and not report.generation.is_wrong:  # else its findings are the cases
        xml.SubElement(case("generation"), "system-out").text = "\n".join(generated)
    if any(node.ran_on == "target" and node.verdict in ("ok", "inherited") for node in report.nodes):
        case("the nodes without a finding")

    overview = [plain(": ".join(headline_of(report))), summary.simulation_notice(report), *repair_lines(report)]
    overview += [*summary.setup_parts(report), *generated, *summary.notes(report)]
    overview += [
        f"{plain(out.name)}: {summary.measures_text(out)}" for out in report.outputs if not out.within_tolerance
    ]
    overview += [f"budget: {share} {ops} {nodes}" for share, ops, nodes in summary.budget_rows(report)]
    xml.SubElement(suite, "system-out").text = "\n".join(filter(None, overview))
    return suite
