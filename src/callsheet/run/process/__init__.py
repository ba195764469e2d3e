"""This process's part in a run, which another process may be driving.

A caller holds a `Handle`. Its task carries out one of `plans.py` with a `Presence`, which can drive
the run or follow it.
"""
