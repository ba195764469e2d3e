"""Requests that an app's back end passes on from a web page without reading them.

The back end adds its key, and names the signed-in user in one header. Everything else in such a
request is the page's own word.
"""

from collections.abc import Mapping
from urllib.parse import unquote

from callsheet.server.bodies import Name, fitted
from callsheet.server.problems import Problem, invalid

USER_HEADER = "x-callsheet-user"


def signed_in_user(headers: Mapping[str, str], named: str | None) -> str:
    """The end user in the header. The rest of the request may not have `named` another.

    Neither name wins, since a back end may set one of them and let a browser set the other.
    """
    try:
        user = unquote(headers[USER_HEADER].encode("latin-1"), errors="strict")
    except UnicodeError:
        raise invalid("The header X-Callsheet-User must be percent-encoded UTF-8.") from None
    fitted("header X-Callsheet-User", user, Name)
    if named and named != user:
        raise Problem(403, "forbidden", "The request names another user than X-Callsheet-User.")
    return user
