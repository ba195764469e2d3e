"""`--mcp` and `--openapi`, each with the flags that follow it."""

import os
import re
from collections import defaultdict
from typing import Any

from callsheet import extras
from callsheet.errors import UsageError
from callsheet.journal.home import HOME, make_folder
from callsheet.tools.source import Source

SOURCES = ("--mcp", "--openapi")
SCHEMES = ("bearer", "basic", "token")


def sources_of(flags: list[tuple[str, str]]) -> list[Source]:
    """The sources. Each option belongs to the source before it, so none gets another's key."""
    named = [pair for pair in flags if pair[0] in SOURCES]
    if len(named) == 1:
        flags = sorted(flags, key=lambda pair: pair[0] not in SOURCES)
    groups: list[defaultdict[str, list[str]]] = []
    for flag, value in flags:
        if flag in SOURCES:
            groups.append(defaultdict(list))
        elif not groups:
            raise UsageError(f"Put {flag} after the --mcp or --openapi that it is for.")
        groups[-1][flag].append(value)
    return [_source(group) for group in groups]


def _filled(header: str, value: str) -> str:
    """The text with each variable filled in, so that a key can stay off the command line."""

    def variable(found: re.Match[str]) -> str:
        if not (text := os.environ.get(found[1])):
            raise UsageError(f"--header {header} needs the variable {found[1]}, which is not set.")
        return text

    value = re.sub(r"\$\{(\w+)\}", variable, value).strip()
    is_scheme = header.strip().lower().endswith("authorization") and value.lower() in SCHEMES
    if not value or is_scheme:  # The shell has replaced a variable that it doesn't know.
        raise UsageError(
            f"--header {header} has no value. For a variable of .env, write ${{NAME}} within "
            "single quotes."
        )
    return value


def _labels(flag: str, given: list[str]) -> dict[str, list[str]]:
    """`send=to,cc` gives a tool two labels, and `note=` says that it has none."""
    labels: dict[str, list[str]] = {}
    for one in given:
        name, equals, paths = one.partition("=")
        if not equals or not name.strip():
            raise UsageError(f"Write {flag} as TOOL=NAME,NAME, and not as {one!r:.80}.")
        labels.setdefault(name.strip(), []).extend(filter(None, map(str.strip, paths.split(","))))
    return labels


def _source(given: defaultdict[str, list[str]]) -> Source:
    if not all(":" in header for header in given["--header"]):
        raise UsageError("Write a header as --header 'Name: value'.")
    approval = ["writes", *given["--approval"]][-1]
    if approval not in ("writes", "all", "none"):
        raise UsageError(f"--approval may be writes, all or none, not {approval!r:.60}.")
    pairs = (header.split(":", 1) for header in given["--header"])
    vouches = _labels("--vouches", given["--vouches"])
    options: dict[str, Any] = {
        "targets": _labels("--targets", given["--targets"]),
        "vouches": {name: "*" in fields or fields for name, fields in vouches.items()},
        "headers": {name.strip(): _filled(name, value) for name, value in pairs} or None,
        "include": given["--include"] or None,
        "approval": approval,
    }
    if given["--openapi"]:
        for flag in ("--login", "--trust"):
            if given[flag]:
                raise UsageError(f"Put {flag} after the --mcp that it is for.")
        from callsheet.tools.openapi import openapi

        options["idempotent"] = given["--idempotent"]
        return openapi(given["--openapi"][0], base_url=[None, *given["--api-url"]][-1], **options)
    for flag in ("--api-url", "--idempotent"):
        if given[flag]:
            raise UsageError(f"Put {flag} after the --openapi that it is for.")
    from callsheet.tools.mcp import mcp

    if given["--login"]:
        extras.require("mcp", "--login")
        from callsheet.tools.mcp.oauth import browser_login

        make_folder(HOME)
        options["auth"] = browser_login(HOME.absolute())
    return mcp(given["--mcp"][0], trust=bool(given["--trust"]), **options)
