"""Runs that a call starts: sub-agents, scripts, and agents that a tool runs itself.

A child's steps are stored among those of its top-level run, each inside a `Nested` step. So one
append decides a child's call and wakes the whole tree, and whatever recovers, exports or forgets
a run takes its children along. The process that drives the top-level run drives them all.

Start reading at `attempt.py`. Nothing here is imported until a run has a child.
"""
