"""The loop, and the state that it derives from a run's steps."""
