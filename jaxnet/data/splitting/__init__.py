"""Splitting a set so that its score can be believed.

`near_copies.py` links the images that show one picture, `groups.py` chooses whole groups of them to score on,
and `splits.py` applies both to a set.
"""
