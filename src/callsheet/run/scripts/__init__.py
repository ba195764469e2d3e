"""Code mode: the model writes a script that calls the tools, and the script runs as a child.

The script takes the place of that child's model. What it awaits together is one reply, so its
calls meet the same checks, policies and ledger as any. `tool.py` offers it, `player.py` turns it
into replies, and `sandbox.py` runs it. Nothing here is imported unless an agent has `code=True`.
"""
