"""Ids for the objects of a clip, and their counts at lines and in zones."""
