"""The report as one page that needs no network. Jinja writes what is read first; scripts draw the plots and nodes."""

import jinja2

from ortdiff.report import fix, generation, glossary, matrix, page_data, reasons, snippets, summary
from ortdiff.report.bisection import Bisection
from ortdiff.report.data import Report
from ortdiff.report.headline import headline_of
from ortdiff.report.matrix import Matrix
from ortdiff.report.sentences.values import measured
from ortdiff.text import counted, figure, percent, plain, prose, shape_text


def render(report: Report | Matrix) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ortdiff.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        plain=plain, prose=prose, shape=shape_text, figure=figure, percent=percent, measured=measured, counted=counted
    )
    environment.tests["compared"] = lambda run: isinstance(run, Report)
    environment.tests["repaired"] = lambda run: isinstance(run, fix.FixReport)
    environment.tests["bisected"] = lambda runs: isinstance(runs, Bisection)
    environment.globals.update(
        summary=summary,
        headline_of=headline_of,
        reasons=reasons,
        fix=fix,
        generation=generation,
        glossary=glossary,
        snippets=snippets.of_workaround,
        page_data=page_data.of,
        titles=matrix.TITLES,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    several, runs = (report, report.runs) if isinstance(report, Matrix) else (None, [report])
    return environment.get_template("page.html").render(matrix=several, runs=runs)
