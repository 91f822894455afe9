"""How a generation's steps are judged, and which experiments that takes. All that would run is scripted."""

from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from ortdiff.errors import CannotRun, TargetFailed
from ortdiff.judge.floor import Departure, Floor
from ortdiff.judge.outputs import Output, Standard
from ortdiff.observe.decoding import Step
from ortdiff.search import earlier_steps, generation
from ortdiff.search.generation import Plan, generate
from ortdiff.targets.base import Capabilities
from tests.verdict.test_weigh import charge

FAR, END = 5000, 15


def logits(tokens, error=0.0):
    """For each text, those that choose this token."""
    return np.float32([(np.sin(np.arange(16)) + 9 * (np.arange(16) == token)) * (1 + error) for token in tokens])


class Side(nullcontext):
    """At step n each text chooses token n, but where the `script` gives a step's error, tokens or failure."""

    def __init__(self, script, log, name, texts=1):
        super().__init__(self)
        self.script, self.log, self.name, self.texts, self.taken = script, log, name, texts, []
        graph = SimpleNamespace(all_nodes=list)
        self.shipment = SimpleNamespace(feeds={}, line=SimpleNamespace(cpu=None), model=SimpleNamespace(graph=graph))

    def steps(self, forced=()):
        return (self.step({"at": number}) for number in count())

    def after(self, step, tokens):
        return {"at": step.feeds["at"] + 1}

    def step(self, feeds, is_first=False):
        at = feeds["at"]
        self.log.append((self.name, at))
        given = self.script.get(at, 0.0)
        given = given(self.taken) if callable(given) else given
        self.taken.append(at)
        if isinstance(given, Exception):
            raise given
        rows = logits(given) if isinstance(given, list) else logits([at % 14] * self.texts, given)
        return Step(feeds, {"logits": rows[:, None]}, {}, rows)

    step_like = step


def rounded(value):
    return round(value, 2) if isinstance(value, float) else value


def explained(fails=False, kinds=(), floor=None):
    floors = {"logits": Floor(Departure(0), [Departure(floor, atol=99)])} if floor else {}
    assessment = None if fails is None else SimpleNamespace(failing=[fails] if fails else [])
    return SimpleNamespace(assessment=assessment, cases=list(map(charge, kinds)), facts=SimpleNamespace(floors=floors))


@pytest.fixture
def searched(monkeypatch):
    def run(script, steps=6, *, own=None, hosted=None, noise=None, compared=None, prompt=None, **given):
        """`hosted` is the target whose cache goes through the host, and `compared` are answers by label."""
        log, asked, texts = [], [], given.get("texts", 1)
        reference = Side(own or {}, log, "reference", texts)
        reference.decoder = SimpleNamespace(
            logits="logits",
            room=lambda feeds: given.get("room"),
            far_steps=lambda first, second: [{"at": FAR * second["at"]}] * given.get("far", False),
            position=lambda feeds: feeds["at"],
        )

        def target_side(*_, holds_cache):
            return Side(script if holds_cache else hosted or {}, log, "target" if holds_cache else "hosted", texts)

        def compare(sets):
            asked.append(" ".join(label.split()[-1] for label in sets))
            return (compared or {}).get(asked[-1], explained())

        monkeypatch.setattr(generation, "ReferenceSide", lambda *_: reference)
        monkeypatch.setattr(generation, "TargetSide", target_side)
        monkeypatch.setattr(generation, "lossy_nodes", lambda run: given.get("is_lossy"))
        monkeypatch.setattr(earlier_steps, "NoisySide", lambda *_: Side(noise or {}, log, "noisy", texts))
        prompt = prompt or explained()
        prompt.run = SimpleNamespace(
            reference=None,
            shipment=SimpleNamespace(names={"logits": "logits", "unseen": "unseen"}),
            standard=Standard({"logits": Output("logits", logits([0] * texts)[:, None])}),
            ledger=SimpleNamespace(requests=SimpleNamespace(progress=lambda *_: None), cases=[]),
        )
        target = SimpleNamespace(name="it", capabilities=Capabilities(given.get("is_runtime", True)))
        plan = Plan(prompt, None, (reference.decoder,) * 2, steps, {END}, given.get("is_doomed", False))
        result = generate(plan, target, compare)
        return SimpleNamespace(
            **vars(result.generation),
            findings=result.findings,
            rules=[finding.rule for finding in result.findings],
            notes=result.notes,
            asked=asked,
            taken=lambda side: [at for name, at in log if name == side],
        )

    return run


SPOILED, ANY_NOISE = explained("logits"), dict.fromkeys(range(9), 0.02)
THROWS = TargetFailed("it threw")


@pytest.mark.parametrize(
    ("script", "given", "wrong", "asked", "rules"),
    [
        ({}, {}, None, [], []),
        ({2: 0.01}, {"is_doomed": True}, 2, [], []),
        ({0: 0.01}, {"prompt": explained("logits")}, 0, [], []),
        ({2: 0.01}, {"compared": {"3": SPOILED}}, 2, ["3"], []),
        ({2: 0.01}, {"compared": {"3": explained(None)}}, 2, ["3"], []),
        ({2: 0.01}, {"compared": {"3": explained(kinds=["reference"])}}, None, ["3", "3"], []),
        ({2: 0.01}, {"compared": {"3": explained("cache", ["hazard"])}}, 2, ["3"], ["fault/carried-cache"]),
        ({2: 0.01}, {"is_runtime": False}, 2, ["3"], ["output/generation"]),
        ({2: 0.01}, {"hosted": {2: 5e-4}}, 2, ["3"], ["output/generation"]),
        ({2: 0.01}, {"hosted": {2: [2, 2]}}, 2, ["3", "3"], ["output/generation"]),
        ({2: 0.01}, {"hosted": {1: 0.01}, "compared": {"2": explained("cache")}}, 2, ["3", "2"], []),
        ({2: 0.01}, {"hosted": {1: THROWS}, "compared": {"2": explained(None)}}, 2, ["3", "2"], []),
        ({2: 0.01}, {"noise": ANY_NOISE}, None, ["3"], []),
        ({2: 0.01}, {"noise": ANY_NOISE, "is_lossy": True}, 2, ["3"], ["fault/carried-cache"]),
        ({2: 0.01}, {"compared": {"3": explained(floor=0.02)}}, None, ["3"], []),
        ({2: 0.01}, {"prompt": explained(floor=0.02)}, None, ["3"], []),
        ({2: 0.01}, {"prompt": explained("logits", floor=0.02)}, 2, ["3"], ["fault/carried-cache"]),
        # Within tolerance, but sudden.
        ({0: 2e-5, 2: 2.2e-4}, {}, None, ["3"], []),
        ({0: 2e-5, 2: 1.9e-4}, {}, None, [], []),
        ({2: 2e-5}, {}, None, [], []),
        ({0: 5e-4}, {"prompt": explained(floor=0.02)}, None, [], []),
        ({0: 5e-4, 2: 5e-4}, {"prompt": explained(floor=0.02)}, None, ["3"], []),
    ],
)
def test_which_step_is_wrong_and_what_is_compared_node_by_node(searched, script, given, wrong, asked, rules):
    result = searched(script, **given)
    assert (result.first_wrong, result.asked, result.rules) == (wrong, asked, rules)


@pytest.mark.parametrize(
    ("given", "distance", "failure", "size"),
    [
        (0.01, 0.01, "", 0.01),
        (np.nan, None, "", 1),
        (THROWS, None, "it threw", 1),
        (TargetFailed(""), None, "no reason was given", 1),
        ([2, 2], None, "the logits have the shape [2, 16], not [1, 16]", 1),
    ],
)
def test_what_a_finding_says_of_the_step(searched, given, distance, failure, size):
    result = searched({2: given, 3: THROWS})
    (finding,) = result.findings
    assert (*map(rounded, vars(finding.evidence).values()), rounded(finding.size)) == (3, distance, failure, size)
    assert bool(result.taken("noisy")) == bool(distance)


@pytest.mark.parametrize(
    ("noise", "given", "taken"),
    [
        (ANY_NOISE, {}, [0]),
        ({1: 0.02}, {}, [0, 1]),
        ({0: 1.2e-4}, {}, [0, 1, 2] * 4),
        ({0: 0.8e-4}, {}, [0, 1, 2]),
        (ANY_NOISE, {"is_lossy": True}, []),
    ],
)
def test_noise_is_drawn_until_it_admits_the_step_or_is_a_hundred_times_too_small(searched, noise, given, taken):
    assert searched({2: 0.01}, noise=noise, **given).taken("noisy") == taken


@pytest.mark.parametrize(
    ("needs", "sequence"),
    [([], "12"), ([10], "11 12"), ([0], "1 12"), ([0, 1], "1 2 12"), ([3], "4 5 6 7 8 9 10 11 12"), ([2], None)],
)
def test_a_step_is_compared_after_the_fewest_earlier_ones_that_it_needs(searched, needs, sequence):
    hosted = {11: lambda taken: 0.01 * set(needs).issubset(taken)}
    assert searched({11: 0.01}, 12, hosted=hosted).asked == ["12", *filter(None, [sequence])]


@pytest.mark.parametrize(("error", "asked"), [(0.01, ["5"]), (0.1, ["5", "2"])])
def test_an_earlier_step_is_not_off_within_the_prompts_floor(searched, error, asked):
    assert searched({4: 0.2}, hosted={1: error}, prompt=explained(floor=0.02)).asked == asked


@pytest.mark.parametrize(
    ("script", "given", "far", "asked"),
    [
        ({}, {}, (0, False), []),
        ({FAR: 0.01}, {}, (0.01, False), ["5,000"]),
        ({FAR: 0.01}, {"compared": {"5,000": SPOILED}}, (0.01, True), ["5,000"]),
        ({FAR: THROWS}, {"compared": {"5,000": SPOILED}}, (None, True), ["5,000"]),
        ({}, {"own": {FAR: CannotRun("no such position")}}, None, []),
        ({2: 0.01, FAR: 0.01}, {"is_doomed": True}, None, []),
    ],
)
def test_the_far_position(searched, script, given, far, asked):
    result = searched(script, far=True, **given)
    assert (result.far and (rounded(result.far.error), result.far.is_wrong), result.asked) == (far, asked)


def test_a_target_that_has_failed_takes_no_further_step(searched):
    assert searched({2: THROWS}, far=True, is_doomed=True).taken("target") == [0, 1, 2]


@pytest.mark.parametrize(("room", "length", "notes"), [(None, 6, 0), (6, 6, 0), (4, 4, 1)])
def test_a_text_is_as_long_as_the_context_allows(searched, room, length, notes):
    result = searched({}, room=room)
    assert (len(result.reference), len(result.notes)) == (length, notes)


def test_decoding_ends_with_the_last_text_and_one_that_has_ended_does_not_count(searched):
    own = {1: [END, 1], 3: [3, END]}
    result = searched(own | {2: [9, 2]}, own=own, texts=2)
    assert (result.first_wrong, result.taken("target")) == (None, [0, 1, 2, 3])


def test_the_text_that_parts_first_is_told(searched):
    result = searched({2: [2, 9], 3: [9, 3]}, texts=2, is_doomed=True)
    assert (result.row, result.first_difference, result.target) == (1, 2, [0, 1, 9, 3, 4, 5])


@pytest.mark.parametrize(
    ("script", "own", "text", "runs"),
    [
        ({2: 0.01}, {}, [0, 1, 2, 3, 4, 5], 6),  # the same tokens, so it need not go again
        ({2: [END]}, {}, [0, 1, END], 6 + 3),
        ({2: [9], 4: THROWS}, {}, [0, 1, 9, 3], 5),
        ({2: [9]}, {2: [END]}, [0, 1, 9, 3, 4, 5], 3 + 6),
    ],
)
def test_from_the_first_wrong_step_the_target_goes_its_own_way(searched, script, own, text, runs):
    result = searched(script, own=own, is_doomed=True)
    assert (result.target, len(result.taken("target"))) == (text, runs)


def test_a_text_that_had_ended_before_is_not_continued(searched):
    own = {1: [END, 1]}
    result = searched(
        {1: [9, 1], 3: [3, 9]}, own=own, noise=own, texts=2, compared={"2": explained(kinds=["reference"])}
    )
    assert (result.first_wrong, result.row, result.target) == (3, 0, [0, 9])


def test_a_text_that_the_target_ends_stays_ended_while_another_goes_on(searched):
    assert searched({2: [END, 2]}, texts=2, is_doomed=True).target == [0, 1, END]
