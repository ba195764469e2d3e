"""The optional parts of an install, and what to say when one is missing."""

from importlib.util import find_spec

from callsheet.errors import UsageError

_MODULES = {
    "azure": ("azure.identity",),
    "bedrock": ("aws_bedrock_token_generator", "botocore"),
    "code": ("pydantic_monty",),
    "local": ("xllamacpp", "gguf", "huggingface_hub", "filelock"),
    "mcp": ("mcp", "json5"),
    "postgres": ("psycopg",),
    "prices": ("genai_prices",),
    "temporal": ("temporalio", "psycopg"),
    "vertex": ("google.auth", "requests"),
}


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # The package above it is missing too.
        return False


def lack(extra: str, user: str) -> str | None:
    """Why `user` can't work, if the extra is not installed."""
    if all(map(_is_installed, _MODULES[extra])):
        return None
    return f'{user} needs an extra. In callsheet\'s folder, run: pip install ".[{extra}]"'


def require(extra: str, user: str) -> None:
    if reason := lack(extra, user):
        raise UsageError(reason)
