"""Gives a file to a client, in such a way that no browser runs it as a page of our origin."""

import re
from urllib.parse import quote

from starlette.responses import Response

from callsheet.files import PDF, UNKNOWN_TYPE, File


def download(file: File) -> Response:
    """The file as an attachment, whose media type is withheld unless it is a PDF.

    A tool or a caller chose that type, and HTML, SVG or JavaScript could read the console's key.
    The run's `files` says what the type was.
    """
    in_ascii = re.sub(r"[^\w .-]", "_", file.name, flags=re.ASCII)
    names = f"filename=\"{in_ascii}\"; filename*=UTF-8''{quote(file.name, safe='')}"
    headers = {
        "Content-Disposition": f"attachment; {names}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(file.data, 200, headers, PDF if file.media_type == PDF else UNKNOWN_TYPE)
