"""The log of `serve` and `worker`, as JSON lines."""

import logging
import os
from datetime import UTC, datetime

from callsheet.jsontext import encode_for_wire


class JsonLines(logging.Formatter):
    """One JSON object a record, so that no text can pass for a line of its own."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return encode_for_wire(line).decode()


def log_to_stderr() -> None:
    """Log JSON lines to stderr, unless the program has set up logging itself."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler])
    level = os.environ.get("CALLSHEET_LOG", "").upper()
    logging.getLogger("callsheet").setLevel(logging.getLevelNamesMapping().get(level, logging.INFO))
