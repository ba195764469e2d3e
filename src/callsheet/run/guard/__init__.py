"""What the guard goes by: whether a run has read untrusted text, and where a value came from.

The rule itself is a policy, `run/policies/guard.py`.
"""
