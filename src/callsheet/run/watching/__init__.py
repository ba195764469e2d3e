"""Turns a run into events for whoever watches it. Start reading at `narrator.py`."""
