"""Tells when a tool turns to its own run, which can't stop before that tool has returned."""

from callsheet.run.drive import calling


def is_called_from(run: str) -> bool:
    """Whether this code runs within a call of that run, or of one of its children."""
    if not (host := calling.get()):
        return False
    drive, id = host
    call = drive.state.open.get(id)
    if drive.is_over or call is None or call.waiting:  # The tool left a task behind.
        return False
    return any(one.state.id == run for one in drive.payers)
