"""callsheet's own HTTP API, under /api. `routes.py` has its table of operations."""
