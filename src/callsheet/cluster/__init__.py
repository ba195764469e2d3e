"""Many machines: Temporal decides which worker drives a run, and the journal holds all else."""
