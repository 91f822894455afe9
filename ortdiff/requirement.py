"""A bound on one of the measures of an output."""

from dataclasses import dataclass

MEASURES = ("cosine", "distance", "top1", "kl", "spectral_db")  # any other is a function of --measure
HIGHER_IS_BETTER = ("cosine", "top1")


@dataclass(frozen=True)
class Requirement:
    """`--require 'cosine>=0.999'`."""

    measure: str
    at_least: bool
    bound: float
    output: str = "*"  # a glob

    def is_met(self, value: float) -> bool:
        return value >= self.bound if self.at_least else value <= self.bound
