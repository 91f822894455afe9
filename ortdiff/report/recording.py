"""The models of one application. They are a matrix of runs, so every format can write them."""

from dataclasses import dataclass

from ortdiff.report.data import Report
from ortdiff.report.matrix import Matrix, NotCompared, Row
from ortdiff.report.verdict import verdict_text
from ortdiff.text import counted, listed, plain, prose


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
        return plain("; ".join(parts) or f"no fault in {counted(len(models), 'model')}, outputs within tolerance")

    def remarks(self) -> list[str]:
        """The table has no room for what a finding says, and that is the answer that a recording is made for."""
        reports = [run for run in self.runs if isinstance(run, Report)]
        firsts = {run.model: next((f for f in run.findings if f.fails), None) for run in reversed(reports)}
        found = [f"{name}: {'; '.join(prose(first.message))}." for name, first in reversed(firsts.items()) if first]
        shared = [line for line in super().remarks() if not line.startswith("The error is that of")]
        own = [
            f"{run.model}: {note}" for run in reports for note in run.notes if "recorded" in note and note not in shared
        ]
        return [" ".join(prose(line)) for line in dict.fromkeys([*found, *shared, *own])]
