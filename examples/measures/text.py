"""For a CTC model, such as wav2vec2 or an OCR recogniser:  --measure text.py --require 'text_match>=1'"""

from difflib import SequenceMatcher
from itertools import groupby

BLANK = 0


def text_match(target, reference):
    """How alike the decoded texts of the first output are, for the worst of the batch. 1 is the same text."""
    name = next(iter(reference))
    pairs = zip(_decoded(target[name]), _decoded(reference[name]), strict=True)
    return min(SequenceMatcher(None, got, wanted, autojunk=False).ratio() for got, wanted in pairs)


def _decoded(scores):
    """Greedily, from batch × time × characters."""
    return [[letter for letter, _ in groupby(row) if letter != BLANK] for row in scores.argmax(-1).tolist()]
