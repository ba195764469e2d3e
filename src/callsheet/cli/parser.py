"""Every command and flag. A setting such as `--tool-timeout` also has a variable."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from callsheet.errors import UsageError

FILE = "FILE.py or module, with :name to pick one object"
STATUSES = ("running", "waiting", "done", "failed", "cancelled")


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def setting(self, flag: str, help: str, default: object = None, **options: Any) -> None:
        variable = "CALLSHEET_" + flag[2:].upper().replace("-", "_")
        shown = "" if default is None else f"default {default}; "
        value = _from_environment(variable) or default
        self.add_argument(flag, default=value, help=f"{help} ({shown}{variable})", **options)

    def switch(self, flag: str, help: str) -> None:
        self.add_argument(flag, action="store_true", help=help)

    def many(self, flag: str, metavar: str, help: str) -> None:
        self.add_argument(flag, action="append", default=[], metavar=metavar, help=help)

    def of_sources(self, flag: str, metavar: str, help: str) -> None:
        """These are kept in order, as pairs, since an option belongs to the source before it."""
        options: dict[str, Any] = {"dest": "sources", "type": lambda value: (flag, value)}
        self.add_argument(flag, action="append", default=[], metavar=metavar, help=help, **options)

    def switch_of_sources(self, flag: str, help: str) -> None:
        """Like `of_sources`, for a flag that takes no value. Its pair holds True."""
        self.add_argument(
            flag, action="append_const", const=(flag, True), dest="sources", help=help
        )


def _from_environment(variable: str) -> str | None:
    """A setting's variable, unless it holds an address that Kubernetes put there.

    Kubernetes gives each pod `NAME_PORT=tcp://...` for every service, so also for one named
    `callsheet` or `callsheet-metrics`. That is the service's address, and no setting of ours.
    """
    value = os.environ.get(variable, "")
    is_link = variable.endswith("_PORT") and value.startswith(("tcp://", "udp://", "sctp://"))
    return None if is_link else value


def _above_zero(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < 2**31:
            raise ArgumentTypeError(f"{text} is not a number above 0")
        return value

    return number


def _dollars_or_none(text: str) -> float | None:
    try:
        return None if text == "none" else _above_zero(float)(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is neither a number nor none") from None


def _tools(parser: Parser) -> None:
    parser.of_sources(
        "--mcp", "SOURCE", "also use an MCP server: a command, a URL or a config file"
    )
    parser.of_sources("--openapi", "SOURCE", "also use an OpenAPI document: a file or a URL")
    parser.of_sources("--include", "PATTERN", "take only these tools from the source before it")
    parser.of_sources("--approval", "writes|all|none", "which of that source's calls wait")
    parser.switch_of_sources("--trust", "believe that MCP server about which tools only read")
    parser.of_sources("--targets", "TOOL=ARG,...", "the arguments that say whom that tool reaches")
    parser.of_sources("--vouches", "TOOL=FIELD,...", "its result's fields that no stranger can set")
    parser.of_sources("--header", "'NAME: VALUE'", "send this header to that source's server")
    parser.switch_of_sources("--login", "sign in to that MCP server in a browser, if it asks")
    parser.of_sources("--api-url", "URL", "the server of that OpenAPI document")
    parser.of_sources("--idempotent", "PATTERN", "its writes that may be sent again after a crash")


def _agent(parser: Parser, *, file: bool = True) -> None:
    if file:
        parser.add_argument("file", nargs="?", metavar="FILE", help=FILE)
    _tools(parser)
    parser.add_argument("--model", help="vendor:name or local (the agent's, else CALLSHEET_MODEL)")
    parser.setting("--base-url", "the model's server", metavar="URL")
    parser.setting("--calling", "how tools are called", choices=("auto", "native", "react"))
    parser.setting("--instructions", "the system prompt", metavar="TEXT")
    parser.switch("--code", "let the model call the tools from Python scripts")
    parser.setting("--output", "answer with this type", metavar="MODULE:TYPE")
    parser.setting("--rounds", "replies whose calls run", type=_above_zero(int), metavar="N")
    parser.setting("--max-cost", "dollars for a run", type=_above_zero(float), metavar="USD")
    parser.setting("--price", "dollars for a million tokens", metavar="IN,OUT[,CACHED]")
    parser.setting("--reasoning", "how much it thinks", choices=("off", "low", "medium", "high"))
    parser.setting("--guard", "trust no result, or turn the guard off", choices=("on", "off"))
    parser.setting("--timeout", "seconds for a run", type=_above_zero(float), metavar="S")
    parser.setting("--tool-timeout", "seconds for a call", type=_above_zero(float), metavar="S")
    _journal(parser)


def _journal(parser: Parser) -> None:
    parser.setting("--journal", "a SQLite file or a postgresql:// URL", metavar="WHERE")


def _conversation(parser: Parser) -> None:
    parser.add_argument("--thread", help="go on with this conversation (needs a journal)")
    parser.many("--scope", "SCOPE", "have only these scopes, and not all")
    parser.add_argument("--tenant", help="ask as a caller of this tenant")


def _temporal(parser: Parser) -> None:
    parser.setting("--temporal", "hand runs to workers through Temporal", metavar="HOST:PORT")
    parser.setting("--temporal-namespace", "its namespace", "default", metavar="NAME")
    parser.setting("--temporal-queue", "its task queue", "callsheet", metavar="NAME")
    parser.setting(
        "--temporal-tls", "use TLS; an API key or certificate implies it", choices=("on", "off")
    )
    parser.setting("--temporal-api-key", "its API key", metavar="KEY")
    parser.setting("--temporal-ca", "trust this CA certificate", metavar="PEM")
    parser.setting("--temporal-cert", "our certificate, for mutual TLS", metavar="PEM")
    parser.setting("--temporal-key", "that certificate's private key", metavar="PEM")
    parser.setting("--pool", "runs at once in a process", type=_above_zero(int), metavar="N")
    parser.setting("--drain", "seconds to finish after SIGTERM", type=float, metavar="S")


def _serve(parser: Parser) -> None:
    _agent(parser)
    parser.setting("--host", "the address to listen on", "127.0.0.1")
    parser.setting("--port", "the port", 8000, type=int)
    parser.setting("--workers", "processes", 1, type=_above_zero(int), metavar="N")
    parser.setting("--keys", "the file of named callers", metavar="FILE")
    parser.setting("--queue", "requests that may wait for the pool", type=int, metavar="N")
    parser.setting("--rate", "runs a minute for each caller", type=_above_zero(float), metavar="N")
    parser.setting("--cors", "origins that browsers may call from, with commas", metavar="ORIGINS")
    parser.setting("--keep", "forget runs after this long", type=_above_zero(float), metavar="DAYS")
    parser.setting("--public-url", "the address for links to the console", metavar="URL")
    parser.setting("--webhook", "post each wait and each unknown call here", metavar="URL")
    _temporal(parser)


def _runs(command: Callable[..., Parser]) -> None:
    def action(name: str, help: str, handler: str = "") -> Parser:
        parser = command(name, handler or f"runs.{name}", help)
        parser.switch("--json", "print JSON")
        return parser

    listing = action("list", "list runs, newest first", "runs.list_runs")
    listing.add_argument("--status", choices=STATUSES)
    listing.add_argument("--caller")
    listing.add_argument("--tenant", help="only this tenant's runs, or its --caller's")
    listing.add_argument("--thread")
    listing.add_argument("--user", help="the end user whose --thread it is")
    listing.switch("--unknown", "only runs with a write whose outcome is unknown")
    listing.add_argument("--limit", type=_above_zero(int), default=50, metavar="N")
    listing.add_argument("--before", metavar="CURSOR", help="the next page")
    showing, export = action("show", "show one run"), action("export", "print a run for `replay`")
    forget = action("forget", "delete runs that are not running")
    showing.add_argument("run", metavar="RUN")
    export.add_argument("run", metavar="RUN")
    forget.add_argument("run", metavar="RUN", nargs="?")
    forget.add_argument("--caller", help="those of this caller")
    forget.add_argument("--tenant", help="those of this tenant, or of its --caller")
    forget.add_argument("--before", metavar="DATE", help="those before this ISO date or time")
    for parser in (listing, showing, export, forget):
        parser.add_argument("--file", metavar="FILE", help="use the journal of this file's agent")
        _journal(parser)
    for name, help in (
        ("approve", "approve a waiting call, and go on"),
        ("deny", "deny a waiting call, and go on"),
        ("answer", "answer a tool's question, and go on"),
        ("complete", "give the result of a tool's job, and go on"),
        ("resume", "continue an interrupted, cancelled or failed run"),
    ):
        parser = action(name, help, f"deciding.{name}")
        target = {"resume": "RUN", "complete": "KEY", "answer": "RUN [CALL]"}
        words = "[FILE.py] " + target.get(name, "RUN [CALL ...]")
        parser.usage = f"%(prog)s {words} [options]"
        parser.add_argument("words", nargs="+", metavar="RUN", help=words)
        parser.add_argument("--file", metavar="FILE", help=FILE)
        parser.setting("--keys", "go on only if this file still has the run's key", metavar="FILE")
        if name != "resume":
            parser.add_argument("--by", metavar="NAME", help="who decides (default: your login)")
        if name == "approve":
            parser.add_argument("--edit", metavar="JSON", help='change arguments: {"cents": 4000}')
        if name == "answer":
            parser.add_argument("--text", required=True, help="the answer, as text or JSON")
        if name == "complete":
            either = parser.add_mutually_exclusive_group(required=True)
            either.add_argument("--result", metavar="TEXT", help="what the model gets")
            either.add_argument("--error", metavar="TEXT", help="why the job had no effect")
        if name == "deny":
            parser.add_argument("--reason", default="", help="what the model is told")
        _agent(parser, file=False)


def _keys(command: Callable[..., Parser]) -> None:
    add = command("add", "keys.add", "make a key for a caller, and print it once")
    add.add_argument("name", metavar="NAME")
    add.many("--scope", "SCOPE", "a scope, such as approve, admin or a tool's own")
    add.add_argument("--rate", type=_above_zero(float), metavar="N", help="runs a minute")
    remove = command("remove", "keys.remove", "revoke a caller's key")
    remove.add_argument("name", metavar="NAME")
    add.add_argument("--tenant", help="keep the caller, and its scopes, within this tenant")
    add.add_argument("--budget", type=_above_zero(float), metavar="USD", help="dollars a month")
    budget = command("budget", "keys.budget", "change a caller's monthly budget")
    budget.add_argument("name", metavar="NAME")
    budget.add_argument("dollars", type=_dollars_or_none, metavar="USD", help="or none")
    for parser in (remove, budget):
        parser.add_argument("--tenant", help="the caller's tenant, if it has one")
    for parser in (add, remove, budget, command("list", "keys.list_keys", "list the callers")):
        parser.setting("--keys", "the file of named callers", metavar="FILE")


def _commands(parent: Parser) -> Callable[..., Parser]:
    commands = parent.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, help: str) -> Parser:
        description = f"{help[0].upper()}{help[1:]}."
        parser = commands.add_parser(name, help=help, description=description, allow_abbrev=False)
        parser.set_defaults(handler=handler, parser=parser)
        return parser

    return command


def parse(argv: Sequence[str] | None) -> Namespace:
    root = Parser(prog="callsheet", description="Let any LLM call your Python functions, safely.")
    root.add_argument("--version", action="version", version="callsheet 0.3.0")
    command = _commands(root)

    run = command("run", "ask.run", "answer one question")
    run.usage = "%(prog)s [FILE] QUESTION [options]"
    run.add_argument("words", nargs="+", metavar="QUESTION", help=f"- reads stdin. FILE is {FILE}")
    run.switch("--json", "print the run as JSON, and nothing else")
    run.add_argument("--id", help="return or continue the run with this id (needs a journal)")
    run.add_argument("--tool-choice", metavar="CHOICE", help="none, required or a tool's name")
    run.many("--image", "FILE", "add a picture to the question")
    attached: dict[str, Any] = {
        "dest": "attached",
        "action": "append",
        "default": [],
        "metavar": "PATH",
    }
    run.add_argument("--file", help="add a PDF or a text file to the question", **attached)
    run.add_argument("--save", metavar="FOLDER", help="save the files that tools return here")
    _conversation(run)
    _agent(run, file=False)

    chat = command("chat", "ask.chat", "hold a conversation")
    _conversation(chat)
    _agent(chat)

    tools = command("tools", "tools.show", "show the tools as the model will see them")
    tools.add_argument("file", nargs="?", metavar="FILE", help=FILE)
    tools.switch("--json", "print JSON")
    _tools(tools)

    _serve(command("serve", "serve.serve", "serve the HTTP API, the console and MCP"))
    _runs(_commands(command("runs", "", "list, show and decide journalled runs")))

    replay = command("replay", "replay.replay", "play a run's recorded replies on today's code")
    replay.usage = "%(prog)s [FILE] RUN [options]"
    replay.add_argument("words", nargs="+", metavar="RUN", help="an id, or a file of `runs export`")
    _agent(replay, file=False)
    replay.switch("--run-tools", "really run the tools, writes too")
    replay.switch("--json", "print JSON")

    _keys(_commands(command("keys", "", "manage the service's callers")))
    mcp = command("mcp", "mcp.serve", "offer the tools as an MCP server over stdio")
    mcp.many("--scope", "SCOPE", "offer the tools of this scope too")
    mcp.add_argument("--tenant", help="make the calls as a caller of this tenant")
    _agent(mcp)
    worker = command("worker", "cluster.worker", "drive the runs that a cluster's servers admit")
    _agent(worker)
    _temporal(worker)
    worker.setting("--metrics-port", "serve Prometheus metrics here", type=int, metavar="PORT")
    worker.setting("--host", "the address for the metrics, which need no key", "127.0.0.1")

    # argparse takes positional words only up to the first flag, so gather those after it.
    args, rest = root.parse_known_args(argv)
    parser: Parser = vars(args).pop("parser")
    if rest and (not hasattr(args, "words") or any(_is_flag(word) for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        args.words += [word for word in rest if word != "--"]
    return args


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word not in ("-", "--") and " " not in word
