"""A file that does not load as it is. We run a copy that does; users get no further than this."""

from collections.abc import Sequence

from ortdiff.evidence import Mistyped, Refused
from ortdiff.findings import Finding, Fix
from ortdiff.observe.cases import Case
from ortdiff.targets.base import Refusal


def refused(mistyped: Sequence[Mistyped], refusals: Sequence[Refusal], target: str) -> list[Case]:
    findings = []
    if mistyped:
        names = tuple(dict.fromkeys(each.node for each in mistyped))
        findings += [Finding("fault/invalid-types", names, mistyped[0], Fix("loadable"), size=1.0, count=len(mistyped))]
    for each in refusals:
        evidence = Refused(each.cause, each.reason, each.stated, each.highest, each.name or each.domain)
        findings += [Finding(f"fault/refused-{each.cause}", (), evidence, Fix("loadable"), size=1.0, target=target)]
    return [Case(finding, (), ()) for finding in findings]
