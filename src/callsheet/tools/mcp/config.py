"""What `mcp()` is given, as a list of servers: a command, a URL, or another program's config."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import json5
import msgspec
from dotenv import dotenv_values

from callsheet.errors import UsageError
from callsheet.headers import checked_headers
from callsheet.tools.remote.credentials import SECRET_SETTING

Target = str | Path | Sequence[str | Path] | Mapping[str, Any]

_MAX_BYTES = 256 * 2**10  # json5 reads about 100 KB a second.
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([^{}]+?)(?::-([^{}]*))?\}")
_WORD = re.compile(r"[\w+-]{8,}=*", re.ASCII)
# A name such as `token_prices` begins as some keys do, so those need a digit too.
_KEY_PREFIX = re.compile(
    r"(sk|rk|gh[pousr]|github_pat|glpat|xox.|tvly)[-_]|(secret|key|token)[-_].*\d", re.I
)
_JUMBLE = re.compile(r"(?<=[A-Za-z])\d|(?<=\d)[A-Za-z]|(?<=[a-z])[A-Z](?![a-z]{2})")
_NAMES_NO_KEY = re.compile(
    r"(\b|_|(?-i:(?<=[a-z])(?=[A-Z])))"  # The name's last word counts, also in camelCase.
    r"(id|ref|name|project|tenant|workspace|org|team|region|version|host|model|repo|branch|commit"
    r"|db|database|schema|table|collection|index|bucket|channel|page|sheet|folder|dir|file)s?$",
    re.I,
)
_PATH = re.compile(r"[/.~]|[A-Za-z]:[\\/]")
_HOST = re.compile(r"(\w://([^/@\s]*@)?)[\w.:-]+")
_DATABASE = re.compile(r"(\b(?!https?:|wss?:)[\w+]+://[^/\s]*)/[^?;\s]*")
_ADDRESS_KEYS = ("command", "url", "serverUrl", "httpUrl", "baseUrl")
# Each program has its own way to turn a server off: a key of its entry, or a list of names.
_ON_KEYS = ("enabled", "enable", "isActive", "active")
_OFF_LISTS = ("disabledMcpServers", "disabledMcpjsonServers", "disabledServers", "excluded")


class Server(msgspec.Struct, kw_only=True, rename="camel"):
    """One entry of a config, under the keys that Claude Desktop, Cursor and VS Code use."""

    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    server_url: str = ""  # Windsurf's name for `url`
    http_url: str = ""  # Gemini CLI's
    base_url: str = ""  # Cherry Studio's
    type: str = ""
    headers: dict[str, str] = {}
    disabled_tools: list[str] = []
    exclude_tools: list[str] = []
    filled_in: dict[str, str] = {}  # the environment's variables that the entry refers to

    @property
    def address(self) -> str:
        """Where calls go. Keys are left out, so that changing one doesn't make another server."""
        if not self.url:
            return shlex.join([self.cwd, self.command, *self.args])
        url = urlsplit(self.url)
        query = urlencode([p for p in parse_qsl(url.query) if not SECRET_SETTING.search(p[0])])
        return url._replace(netloc=url.netloc.rpartition("@")[2], query=query).geturl()

    def settings(self) -> Iterator[tuple[str, str]]:
        """The named values in its variables, arguments and URLs, any of which may be a key.

        A word that looks like a key is given the name `key`, wherever it stands.
        """
        named = [*self.env.items(), *pairwise(self.args)]
        named = [(name, value) for name, value in named if name in self.env or name[:1] == "-"]
        for argument in self.args:  # as in --key=x, -e KEY=x and --header "X-Key: x"
            named += re.findall(r"([\w-]+)(?:=|:(?!//)\s*)(.+)", argument)
        yield from (*named, *self.filled_in.items())
        yield from (("key", word) for word in self._words() if _looks_like_a_key(word))
        for text in (self.url, *self.args, *self.env.values()):
            if found := re.search(r"\w://\S+", text):
                with suppress(ValueError):
                    url = urlsplit(found[0])
                    yield from (*parse_qsl(url.query), ("password", url.password or ""))

    def _words(self) -> Iterator[str]:
        """The words of its settings that may be keys.

        Honest results are full of the others: paths, the hosts and databases of URLs, and values
        whose names say what they are.
        """
        flags = (before if before[:1] == "-" else "" for before in ("", *self.args))
        for name, value in (*zip(flags, self.args, strict=False), *self.env.items()):
            if setting := re.fullmatch(r"(-*[\w-]+)=(?!=*$)(.+)", value, re.S):
                name, value = setting[1], setting[2]
            is_path = _PATH.match(value) or os.path.exists(value)  # noqa: PTH110
            if "://" in value or not (is_path or _NAMES_NO_KEY.search(name)):
                yield from _WORD.findall(_HOST.sub(r"\1", _DATABASE.sub(r"\1", value)))
        yield from _WORD.findall(urlsplit(self.url).path)

    def __repr__(self) -> str:
        """Only the host or the program: paths, queries and arguments often hold keys."""
        return urlsplit(self.url).netloc.rpartition("@")[2] if self.url else Path(self.command).name


def _looks_like_a_key(word: str) -> bool:
    """Whether it begins as keys do, or has a stretch that is too jumbled to be a name."""
    if _KEY_PREFIX.match(word):
        return True
    stretches = re.findall(r"[A-Za-z\d]{8,}", word) if len(word) >= 12 else ()
    return any(len(_JUMBLE.findall(one)) >= (2 if len(word) >= 16 else 3) for one in stretches)


def single(target: Target) -> Server | None:
    """The server that a command or URL names, or None for a config."""
    if isinstance(target, Mapping):
        return None
    if isinstance(target, str) and re.match("https?://", target, re.I):
        return _checked(Server(url=target))
    if isinstance(target, str | Path):
        path = os.path.expanduser(target)  # noqa: PTH111 (a long command is no legal Path)
        is_file = isinstance(target, Path) or os.path.isfile(path)  # noqa: PTH113
        if path.lower().endswith((".json", ".jsonc", ".json5")) and (is_file or " " not in path):
            return None
        try:  # shlex would take the backslashes of a Windows path for escapes.
            target = [path] if is_file else shlex.split(str(target).replace(os.sep, "/"))
        except ValueError as error:
            raise UsageError(f"mcp(): the command can't be read: {error}.") from None
    words, env = [str(word) for word in target], {}
    while words and (setting := re.fullmatch(r"(\w+)=(.*)", words[0], re.S)):
        env[setting[1]] = setting[2]
        del words[0]
    if not words:
        raise UsageError("mcp() needs a command, a URL or the path of a config file.")
    return Server(command=words[0], args=words[1:], env=env)


def configured(target: Path | Mapping[str, Any]) -> dict[str, Server | UsageError]:
    """Each enabled server of a config by its name, or why it can't be used."""
    config = _read(target) if isinstance(target, Path) else target
    workspace = target.parent if isinstance(target, Path) else Path.cwd()
    in_project = workspace.name in (".vscode", ".cursor")
    workspace = workspace.parent if in_project else workspace
    config = config if isinstance(config, Mapping) else {}
    if _is_table(config.get("mcp")):  # The settings.json of VS Code and Gemini CLI has a section.
        config = {**config, **config["mcp"]}
    entries = _entries(config)
    inputs = config.get("inputs")
    variables = _Variables(workspace, inputs if isinstance(inputs, list) else [])
    servers: dict[str, Server | UsageError] = {}
    for name, entry in entries.items():
        if _is_off(name, entry, config):
            continue
        try:
            variables.used = {}
            server = msgspec.convert(variables.fill(entry), Server)
            server.filled_in = variables.used
            if server.cwd or in_project:
                server.cwd = str(workspace / Path(server.cwd).expanduser())
            if server.env_file:
                with (workspace / server.env_file).open(encoding="utf-8-sig") as file:
                    saved = {key: value or "" for key, value in dotenv_values(stream=file).items()}
                server.env = saved | server.env
            servers[name] = _checked(server)
        except (ValueError, OSError) as error:
            servers[name] = UsageError(str(error))
    return servers


def _entries(config: Mapping[str, Any]) -> Mapping[str, Any]:
    for key in ("mcpServers", "servers"):
        if _is_table(config.get(key)):
            return dict(config[key])
    if any(map(_is_server, config.values())):  # A plugin's .mcp.json has them at the top level.
        return {
            name: entry
            for name, entry in config.items()
            if isinstance(entry, Mapping) and (name != "mcp" or _is_server(entry))
        }
    raise UsageError(
        'The config lists no servers, under "mcpServers" or "servers" or at its top level.'
    )


def _is_server(value: object) -> bool:
    return isinstance(value, Mapping) and any(type(value.get(k)) is str for k in _ADDRESS_KEYS)


def _is_table(value: object) -> bool:
    """Whether it is a section of the config, and not a server that has a section's name."""
    return isinstance(value, Mapping) and bool(value) and not _is_server(value)


def _is_off(name: str, entry: object, config: Mapping[str, Any]) -> bool:
    if any(isinstance(config.get(key), list) and name in config[key] for key in _OFF_LISTS):
        return True
    if isinstance(config.get("allowed"), list) and name not in config["allowed"]:
        return True
    if not isinstance(entry, Mapping):
        return False
    flags = {key: str(entry.get(key)).lower() for key in ("disabled", *_ON_KEYS)}
    return flags.pop("disabled") in ("true", "1") or not {"false", "0"}.isdisjoint(flags.values())


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES >> 10} KB")
        text = data.decode(json.detect_encoding(data))
        # Numbers stay as they were written, since they end up in arguments and variables.
        return json5.loads(text, allow_duplicate_keys=False, parse_float=str)
    except OSError as error:
        raise UsageError(f"The file can't be read: {error.strerror}.") from None
    except RecursionError:
        raise UsageError("The config is nested too deeply.") from None
    except ValueError as error:
        why = str(error).replace("<string>:", "line ")
        raise UsageError(f"The config can't be read as JSON: {why}.") from None


def _checked(server: Server) -> Server:
    server.url = server.url or server.server_url or server.http_url or server.base_url
    if bool(server.command) == bool(server.url):
        raise UsageError('A server needs either a "command" or a "url".')
    if server.url and not re.match(r"https?://[^/?#\s]", server.url, re.I):
        raise UsageError("A server's URL must be an address such as https://example.com/mcp.")
    server.headers = checked_headers(server.headers)
    return server


class _Variables:
    """Fills in `${...}` as the programs that own these files do. A lone `$` is only a dollar."""

    def __init__(self, workspace: Path, inputs: list[Any]) -> None:
        self._defaults = {str(i.get("id")): i.get("default") for i in inputs if isinstance(i, dict)}
        self.used: dict[str, str] = {}
        self._known = {
            "workspaceFolder": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def fill(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self.fill(item) for key, item in value.items() if item is not None}
        if isinstance(value, list | tuple):
            return [self.fill(item) for item in value]
        if isinstance(value, str):
            return _VARIABLE.sub(self._value, value)
        return str(value).lower() if isinstance(value, bool) else str(value)

    def _value(self, found: re.Match[str]) -> str:
        kind, name, default = found.groups()
        if kind is None and name in self._known:
            return self._known[name]
        if kind == "input":  # An editor would prompt for it, so a variable stands in.
            name, default = re.sub(r"\W", "_", name).upper(), self._defaults.get(name)
        value = os.environ.get(name)
        if value is None and default is None:
            raise UsageError(f"{found[0]} has no value. Set the environment variable {name}.")
        self.used[name] = value or str(default or "")
        return self.used[name]
