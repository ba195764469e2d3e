"""`--save`: putting the files that tools returned into a folder."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from callsheet.cli.terminal import note
from callsheet.errors import UsageError
from callsheet.files import File


def save_files(files: Sequence[File], folder: str | None) -> None:
    for file in files:
        if folder is None:
            note(f"A tool returned {file.name}. To keep such files, pass --save FOLDER.")
            continue
        try:
            note(f"Saved {_save(file, Path(folder))}")
        except OSError as error:
            raise UsageError(f"{file.name} can't be saved in {folder}: {error.strerror}.") from None


def _save(file: File, folder: Path) -> Path:
    """Save a file under a free name.

    A tool chose the name, so the file never replaces another, and is never hidden as `.env` is.
    """
    folder.mkdir(parents=True, exist_ok=True)
    name = Path(file.name.lstrip(". ").replace(":", "_"))
    stem = name.stem.encode()[:200].decode(errors="ignore")
    for n in count(1):
        path = folder / f"{stem}{f' ({n})' * (n > 1)}{name.suffix[:12]}"
        try:
            with path.open("xb") as saved:
                saved.write(file.data)
            break
        except FileExistsError:
            continue
    return path
