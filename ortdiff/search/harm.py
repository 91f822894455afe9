from ortdiff.search import discarding


def is_discarded(case, run):
    return discarding.is_discarded(case, run, None)
