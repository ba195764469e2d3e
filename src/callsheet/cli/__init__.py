"""The `callsheet` command. Only the chosen command's code is imported, so `--help` is quick."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from callsheet.cli.parser import parse
from callsheet.cli.terminal import MISTAKE, complain, explain, prepare_streams
from callsheet.errors import CallsheetError, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    prepare_streams()
    try:
        _read_dotenv(Path(".env"))
        args = parse(argv)
        module, _, function = args.handler.partition(".")
        status: int = getattr(import_module(f"callsheet.cli.{module}"), function)(args)
        sys.stdout.flush()
    except CallsheetError as error:
        complain(str(error))
        return MISTAKE if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
    except BrokenPipeError:  # As in `callsheet runs list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    # This most likely came from the user's code, or from a file of theirs.
    except Exception as error:
        if os.environ.get("CALLSHEET_DEBUG"):
            raise
        complain(explain(error))
        return MISTAKE
    return status


def _read_dotenv(path: Path) -> None:
    """Read `.env`. Variables that are already set win."""
    if path.is_file():
        from dotenv import load_dotenv

        try:
            load_dotenv(path, encoding="utf-8-sig")
        except ValueError as error:
            raise UsageError(f"{path} needs UTF-8, as text and as the locale: {error}") from None
