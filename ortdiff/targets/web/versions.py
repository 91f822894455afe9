"""Which versions of a package there are, and which one a name means. What npm says is kept for use offline."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ortdiff.errors import OrtdiffError
from ortdiff.targets.web import npm

EXACT = re.compile(r"\d+\.\d+\.\d+(-[\w.-]+)?")
VERSION = re.compile(rf"{EXACT.pattern}|\d+(\.\d+)?|latest|dev")
_DATED = re.compile(r".*-dev\.\d{8}")  # a nightly without its hash
_NIGHTLY = re.compile(r"-(dev|next|alpha)\.")


@dataclass(frozen=True)
class Package:
    name: str  # on npm
    label: str  # in messages, and of its folder in the cache
    oldest: tuple[int, ...]  # the first with WebGPU kernels worth checking

    @property
    def folder(self) -> Path:
        """Holds an entry for each version that has been used."""
        return _cache() / self.label

    def cached(self) -> list[str]:
        """The oldest first."""
        return self._usable(path.name for path in self.folder.glob("*"))

    def resolve(self, wanted: str) -> str:
        """A name that can mean only one version needs no network the second time."""
        self._refuse_if_old(wanted)
        is_settled = _DATED.fullmatch(wanted) or wanted in self.cached()
        if is_settled and (found := _matches(wanted, self.cached())):
            return found[-1]
        try:
            return self._choose(wanted, self._published())
        except _Offline:
            if found := _matches(wanted, self.cached()):
                return found[-1]
            raise

    def between(self, old: str, new: str, *, nightlies: bool) -> list[str]:
        """Both ends and what lies between them, the oldest first."""
        for end in (old, new):
            if not VERSION.fullmatch(end):
                raise OrtdiffError(f"each end of a range must be a version of {self.label}, which {end!r} is not")
            self._refuse_if_old(end)
        try:
            known = self._published()
        except _Offline:
            remembered = self._listing.read_text().split() if self._listing.is_file() else []
            known = self._usable({*remembered, *self.cached()})
            if not (_matches(old, known) and _matches(new, known)):
                raise
        first, last = (known.index(self._choose(end, known)) for end in (old, new))
        if first == last:
            raise OrtdiffError(f"the range {old}..{new} is empty: both ends are {self.label} {known[first]}")
        if first > last:
            raise OrtdiffError(f"the range {old}..{new} is reversed; put the older release first, as in {new}..{old}")
        inner = [v for v in known[first + 1 : last] if "-" not in v or (nightlies and _NIGHTLY.search(v))]
        return [known[first], *inner, known[last]]

    @property
    def _listing(self) -> Path:
        return _cache() / f"{self.label}.versions"

    def _published(self) -> list[str]:
        try:
            versions = self._usable(npm.view(self.name, "versions"))
        except OrtdiffError as error:
            raise _Offline(str(error)) from error
        remember(self._listing, "\n".join(versions))
        return versions

    def _usable(self, versions: Iterable[str]) -> list[str]:
        return sorted((v for v in versions if EXACT.fullmatch(v) and numbers(v) >= self.oldest), key=_order)

    def _refuse_if_old(self, wanted: str) -> None:
        stated = numbers(wanted)
        if stated and stated < self.oldest[: len(stated)]:
            oldest = ".".join(map(str, self.oldest))
            raise OrtdiffError(f"{self.label} {wanted} is too old: the web targets need {oldest} or later")

    def _choose(self, wanted: str, known: list[str]) -> str:
        if found := _matches(wanted, known):
            return found[-1]
        alike = [version for version in known if ("-" in version) == ("-" in wanted)] or known
        earlier = [version for version in alike if not numbers(wanted) or _order(version) <= _order(wanted)]
        nearest = [*earlier[-1:], *alike[len(earlier) :][:1]]
        raise OrtdiffError(f"npm has no {self.label} {wanted}; try {' or '.join(nearest)}")


class _Offline(OrtdiffError):
    pass


RUNTIME = Package("onnxruntime-web", "onnxruntime-web", (1, 16))
TRANSFORMERS = Package("@huggingface/transformers", "transformers.js", (3,))


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version.partition("-")[0])))


def remember(path: Path, text: str) -> None:
    """The file appears whole or not at all. A cache that cannot be written only means asking again."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f".{path.name}.{os.getpid()}")
        staged.write_text(text)
        staged.replace(path)


def _cache() -> Path:
    return Path(os.environ.get("ORTDIFF_CACHE") or platformdirs.user_cache_path("ortdiff"))


def _order(version: str) -> tuple[tuple[int, ...], bool, tuple[int, ...]]:
    """A nightly comes before the release whose number it bears, and is placed by its date."""
    tag = version.partition("-")[2]
    return numbers(version), not tag, numbers(tag)


def _matches(wanted: str, versions: list[str]) -> list[str]:
    if wanted == "dev":
        return [version for version in versions if _NIGHTLY.search(version)]
    if wanted in versions:
        return [wanted]
    if "-" in wanted:
        return [version for version in versions if version.startswith((f"{wanted}-", f"{wanted}."))]
    return [v for v in versions if "-" not in v and (wanted == "latest" or v.startswith(f"{wanted}."))]
