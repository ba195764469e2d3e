"""Finds which conversation a new run belongs to, and which turn it follows.

`placement.py` does that for `after=` and `thread=`, and `matching.py` for a history that a client
supplies.
"""
