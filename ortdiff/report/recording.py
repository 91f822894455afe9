"""The models of one application. They are a matrix of runs, so every format can write them."""

from dataclasses import dataclass

from ortdiff.report import summary
from ortdiff.report.data import Report
from ortdiff.report.matrix import Matrix, NotCompared, Row
from ortdiff.report.verdict import verdict_text
from ortdiff.text import listed, plain, prose


@dataclass
class Pipeline(Matrix):
    """In the order in which the application opened them: no model is another's alternative."""

    def rows(self) -> list[Row]:
        return [self._row(number) for number in range(len(self.runs))]

    def answer(self) -> str:
        models = list(dict.fromkeys(run.model for run in self.runs))
        failing = [run for run in self.runs if isinstance(run, Report) and not run.passed]
        parts = [f"{run.model} fails on {run.target}: {verdict_text(run)}" for run in failing[:1]]
        if others := [name for name in dict.fromkeys(run.model for run in failing) if name != failing[0].model]:
            parts.append(f"so {'does' if len(others) == 1 else 'do'} {listed(others)}")
        if unknown := list(dict.fromkeys(run.model for run in self.runs if isinstance(run, NotCompared))):
            parts.append(f"{listed(unknown)} could not be compared")
        if not parts:
            verdicts = {verdict_text(run) for run in self.runs if isinstance(run, Report)}
            parts = [f"all {len(models)} models pass" + f": {min(verdicts)}" * (len(verdicts) == 1)]
        return plain("; ".join(parts))

    def remarks(self) -> list[str]:
        """The table has no room for what a finding says, which is the answer that a recording is made for."""
        reports = [run for run in self.runs if isinstance(run, Report)]
        firsts = [(run.model, next(iter(summary.ordered_findings(run)))) for run in reports if not run.passed]
        lines = [f"{name}: {'; '.join(prose(finding.message))}." for name, finding in firsts]
        lines += self.notes
        for note in dict.fromkeys(note for run in reports for note in run.notes):
            models = dict.fromkeys(run.model for run in reports if note in run.notes)
            lines.append(note if all(note in run.notes for run in reports) else f"{listed(list(models))}: {note}")
        lines += filter(None, map(summary.simulation_notice, reports))
        for target in (target for run in reports for target in run.targets):
            lines.append(f"{target.name} {'is' if target.checked else 'was not checked:'} {target.description}.")
        return [" ".join(prose(line)) for line in dict.fromkeys(lines)]
