"""The benchmarks. `python -m bench --help` lists the parts, and docs/speed.md gives the method."""
