"""Non-maximum suppression in the form that Darknet has: on a table of scores, by box and class."""

import numpy as np

from jaxnet.detection import nms


def non_max_suppression(xyxy, scores, limit, exponent=None):
    """`scores` `[boxes, classes]`, with the suppressed entries set to zero."""
    rows, class_ids = np.nonzero(scores)
    survives = nms.non_max_suppression(xyxy[rows], scores[rows, class_ids], class_ids, limit, exponent)
    kept = np.array(scores)
    kept[rows[~survives], class_ids[~survives]] = 0
    return kept
