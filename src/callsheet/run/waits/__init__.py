"""What ends a wait: a decision, an edit, an answer, a job's result or expiry.

A call waits with a `held` step, and each of these ends that with a `decided` step. Start reading
at `decisions.py`.
"""
