from hypothesis import given
from hypothesis import strategies as st

from ortdiff.minimise import fewest, least


def counting(shows):
    def counted(candidate):
        counted.tries += 1
        return shows(candidate)

    counted.tries = 0
    return counted


@given(st.integers(1, 1024), st.lists(st.integers(-5, 1100), max_size=2))
def test_the_least_is_found_whatever_is_guessed(first, guesses):
    shows = counting(lambda number: number >= first)
    assert least(0, 1024, shows, guesses) == first
    assert shows.tries <= 10 + 2 * len(guesses)


def test_a_right_guess_takes_two_tries():
    shows = counting(lambda number: number >= 77)
    assert (least(0, 1024, shows, [77]), shows.tries) == (77, 2)


@given(st.sets(st.integers(0, 59), max_size=4))
def test_the_fewest_are_those_that_are_needed(needed):
    assert fewest(range(60), needed.issubset, 1000) == sorted(needed)


@given(st.sets(st.integers(0, 59), max_size=4), st.integers(0, 9))
def test_out_of_tries_the_result_still_shows_it(needed, tries):
    shows = counting(needed.issubset)
    assert needed.issubset(fewest(range(60), shows, tries))
    assert shows.tries <= tries
