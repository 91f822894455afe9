"""Matrix products."""

import math

from ortdiff.hunt.draw import FLOATS, Draw, Inputs, recipe

_EQUATIONS = (
    "ij,jk->ik",
    "ij,kj->ki",
    "bij,bjk->bik",
    "bhid,bhjd->bhij",
    "bid,hd->bhi",
    "...ij,...jk->...ik",
    "i...,i...->...",
    "ij,jk",
    "kj,ji",
    "i,i",
    "i,j->ij",
    "ij,ij->ij",
    "ij,jk,kl->il",
    "ij->ji",
    "ji",
    "ijk->j",
    "ij->",
    "ii->i",
    "ii",
    "...ii->...i",
    "bIj, bjK -> bIK",
)


def _sizes(d: Draw) -> tuple[int, int, int]:
    return d.size("M", low=0), d.size("K", low=0), d.size("N", low=0)


@recipe("MatMul", weight=4)
def matmul(d: Draw) -> Inputs:
    d.type(among=(*FLOATS, "int32"))
    (rows, inner, columns), batch = _sizes(d), d.shape(0, 3, 0)
    d.afford(math.prod(batch) * rows * columns, math.prod(batch) * rows * inner * columns)
    first = [inner] if d.flag("A a vector", 0.1) else [*d.broadcast("A's batch", batch, 0.3), rows, inner]
    second = [inner] if d.flag("B a vector", 0.1) else [*d.broadcast("B's batch", batch), inner, columns]
    return [d.data("A", first), d.weight("B", second)]


@recipe("Gemm", weight=3)
def gemm(d: Draw) -> Inputs:
    d.type(among=FLOATS)
    rows, inner, columns = _sizes(d)
    d.afford(rows * columns, rows * inner * columns)
    d.attribute("alpha", (1.0, 0.5, -2.0, 0.0))
    d.attribute("beta", (1.0, 0.25, -1.0, 0.0))
    first = d.data("A", [inner, rows] if d.switch("transA") else [rows, inner])
    second = d.weight("B", [columns, inner] if d.switch("transB") else [inner, columns])
    has_addend = d.opset < 11 or d.flag("C", 0.7)
    return [first, second, d.weight("C", d.broadcast("C", [rows, columns], 0.9)) if has_addend else None]


@recipe("Einsum", weight=2)
def einsum(d: Draw) -> Inputs:
    d.type(among=FLOATS)
    d.attributes["equation"] = equation = d.pick("equation", _EQUATIONS, 2.0)
    terms = equation.replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    sizes = {
        letter: d.shape(0, 2, 1, may_be_empty=False) if letter == "." else [d.size(f"size[{letter}]")]
        for letter in "".join(terms)
    }
    d.afford(math.prod(map(math.prod, sizes.values())))
    return [d.data(f"X[{n}]", [size for letter in term for size in sizes[letter]]) for n, term in enumerate(terms)]
