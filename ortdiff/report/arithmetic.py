"""An adapter's arithmetic in words."""

import numpy as np

from ortdiff.devices.arithmetic import LARGEST_FACTOR, Arithmetic
from ortdiff.report.checkup import Check
from ortdiff.text import figure

FINE = 1e-5  # an error above this is worth a user's attention


def checks_of(found: Arithmetic) -> list[Check]:
    sine = f"absolute error {figure(found.sine_near)} on ±π, {figure(found.sine_far)} on ±100,000"
    power = f"relative error {figure(found.power)} for bases to 100 and exponents to ±4"
    tanh = f"absolute error {figure(found.tanh)} on ±10; tanh(100) = {found.large_tanh:g}"
    return [
        _division(found),
        Check("sin", sine, found.sine_near < FINE and found.sine_far < FINE),
        Check(
            "pow",
            f"{power}; pow(-3, 2) = {found.negative_square:g}",
            found.power < FINE and abs(found.negative_square / 9 - 1) < FINE,
        ),
        Check("tanh", tanh, found.tanh < FINE and abs(found.large_tanh - 1) < FINE),
    ]


def _division(found: Arithmetic) -> Check:
    tried = f"{LARGEST_FACTOR**2:,} whole quotients"
    if not found.too_low and not found.too_high:
        return Check("division", f"exact on all {tried} tried; many GPUs are not, which --arithmetic simulates")
    example = f"{found.dividend:g} / {found.divisor:g} = {np.float32(found.quotient)!s}"
    counts = f"{found.too_low:,.0f} are too low and {found.too_high:,.0f} too high"
    return Check("division", f"inexact; of {tried}, {counts}: {example}", False)
