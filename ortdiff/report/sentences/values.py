"""Numbers and positions, as the sentences quote them."""

import math

from ortdiff.evidence import Number, Where
from ortdiff.text import percent


def number(value: "Number | None") -> str:
    """The shortest text that identifies the value in its own type: 299.99997, 300."""
    text = str(value).removesuffix(".0")
    return f"{float(text):.0f}" if "e+0" in text else text


def measured(value: float | None) -> str:
    """A measure, whose sixth digit may be what a requirement turns on."""
    return "none" if value is None or math.isnan(value) else f"{value:.6g}"


def share_of(where: Where) -> str:
    return "its one element" if where.total == 1 else f"{where.count:,} of {where.total:,} elements"


def how_many(where: Where) -> str:
    return share_of(where) + f", first at {list(where.first)}" * (where.total > 1)


def noise_alone(floor: float) -> str:
    """Beyond the output's own size the figure says nothing: it is as large as the loudest burst of one draw."""
    return "rounding noise alone " + ("changes it altogether" if floor >= 1 else f"moves it by {percent(floor)}")
