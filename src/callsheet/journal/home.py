"""The folder in which callsheet keeps a journal and keys, when it is told no other place."""

from pathlib import Path

HOME = Path(".callsheet")
JOURNAL = HOME / "journal.db"


def make_folder(path: Path) -> None:
    """Make what is missing, for its owner alone. Our own folder is kept out of git."""
    for folder in (*reversed(path.parents), path):
        if not folder.exists():
            folder.mkdir(0o700, exist_ok=True)
            if folder.name == HOME.name:
                (folder / ".gitignore").write_text("*\n")
