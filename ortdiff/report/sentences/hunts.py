"""Sentences for what a hunt tried, and for what its findings need."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ortdiff.hunts import NEAR_COPY, Appears, Chosen, Hunt, Need, Needs
from ortdiff.text import counted, listed

_NEIGHBOURS = {"before": "{} before it", "after": "{} after it"}


def needs(said: Needs) -> str:
    if not said.is_shrunk:
        return f"time ran out before it was shrunk; it shows with {said.graph}"
    conditions = _joined([_need(need) for need in said.needs], "and")
    return (
        f"only with {conditions}" if conditions else "even the plainest graph shows it"
    ) + f"\nsmallest: {said.graph}"


def appears(said: Appears) -> str:
    text = f"appears with {said.label}"
    if said.dim and said.wrong:
        low, high, dim = min(said.wrong), max(said.wrong), said.dim
        below = [size for size in said.right if size < low]
        between = [size for size in said.right if low < size]
        text = f"appears at {dim}={low:,}" + (f" and not at {max(below):,}" if below else "")
        if high > low and not between:
            text += f", and at every larger size tried, up to {high:,}"
        elif between:
            text += f"; of the larger sizes tried, at {_sizes(said.wrong[1:])}, and not at {_sizes(between)}"
    text += "; the node ran alone, at the sizes that it would get" * said.is_alone
    return text + f"\ninputs: {said.saved}" * bool(said.saved)


def effort(hunt: Hunt) -> str:
    ended = ", then interrupted" * hunt.interrupted
    ranges = "".join(f", {dim} {low:,} to {high:,}" for dim, (low, high) in hunt.sizes.items())
    return f"tried {counted(hunt.tried, hunt.of.removesuffix('s'))} in {hunt.seconds:,.0f} s{ended}{ranges}"


def coverage(hunt: Hunt) -> list[str]:
    """Notes on what was checked, and what was not."""
    if hunt.of != "graphs":
        return []
    never = sorted((hunt.on_cpu.keys() | hunt.refused.keys()) - hunt.ops.keys())
    notes = [f"Ran on the target, with seed {hunt.seed}: {counted(len(hunt.ops), 'op')}; {_most(hunt.ops)}."]
    if hunt.on_cpu:
        notes.append(
            f"Fell back to the CPU, unchecked: {counted(sum(hunt.on_cpu.values()), 'graph')}; {_most(hunt.on_cpu)}."
        )
    if hunt.refused:
        notes.append(
            f"The runtime has no kernel for {counted(sum(hunt.refused.values()), 'graph')}: {_most(hunt.refused)}."
        )
    return notes + [f"Never ran on the target: {listed(never, 40)}."] * bool(never)


def _need(need: Need) -> str:
    values = _joined([_value(value) for value in need.values], "or")
    if place := _NEIGHBOURS.get(need.name.partition("[")[0]):
        return place.format(values)
    if need.name.startswith(NEAR_COPY):
        return f"a near-copy that has {_need(replace(need, name=need.name.removeprefix(NEAR_COPY)))}"
    if need.name == "values":
        return f"values that are {values}"
    if isinstance(need.values[0], bool):
        return need.name if need.values[0] else f"no {need.name}"
    return f"{need.name}={values}"


def _value(value: Chosen) -> str:
    return f"{value:,}" if type(value) is int else f"{value:g}" if isinstance(value, float) else str(value)


def _joined(words: Sequence[str], last: str) -> str:
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if words[1:] else "".join(words)


def _sizes(sizes: Sequence[int]) -> str:
    return listed([f"{size:,}" for size in sizes]) or "none"


def _most(counts: Mapping[str, int]) -> str:
    return listed([f"{op} ×{count:,}" for op, count in sorted(counts.items(), key=lambda each: -each[1])], 8)
