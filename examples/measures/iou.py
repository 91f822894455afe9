"""For a segmentation model or a text detector:  --measure iou.py --require 'iou>=0.99'"""

import numpy as np

THRESHOLD = 0.3  # the application's


def iou(target, reference):
    """How far the two masks of the first output overlap."""
    name = next(iter(reference))
    got, wanted = target[name] > THRESHOLD, reference[name] > THRESHOLD
    union = np.count_nonzero(got | wanted)
    return np.count_nonzero(got & wanted) / union if union else 1.0
