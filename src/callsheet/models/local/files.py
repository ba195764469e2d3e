"""From a model's name to a GGUF on disk: found, or else downloaded and converted once.

A file appears in the cache only when it is whole, so its presence is all there is to check.
"""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from callsheet.errors import ModelError

DEFAULT = "ibm-granite/granite-4.0-350m"
_ON_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/((?:\w[\w.-]*/)*\w[\w.+-]*\.gguf))?")
_DESCRIPTION = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)
_WEIGHTS = "model*.safetensors"


def resolve(name: str) -> str:
    """An absolute path, or else a name on the hub."""
    if not name:
        return DEFAULT
    path = Path(name).expanduser()
    if path.exists():
        return str(path.resolve())
    # A mistyped path such as models/qwen/x.gguf looks like a hub name, but must not be sent there.
    if _ON_HUB.fullmatch(name) and not Path(path.parts[0]).is_dir():
        return name
    raise ModelError(
        f"There is no model at {path.absolute()}. Use local, local:FILE.gguf, local:FOLDER,"
        " local:owner/repo/FILE.gguf or local:owner/repo."
    )


def cache() -> Path:
    if chosen := os.environ.get("CALLSHEET_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "callsheet")


def obtain(source: str) -> Path:
    """The GGUF for what `resolve` gave. Only a first use of a hub name touches the network."""
    if hub := _ON_HUB.fullmatch(source):
        repo, file = hub.groups()
        if file:
            return _once(source, lambda work: _download(repo, (file,), work) / file)
        return _once(f"{repo}/converted-Q8_0.gguf", lambda work: _convert(work, work, repo))
    path = Path(source)
    if not path.is_dir():
        return path
    files = [file for kind in (*_DESCRIPTION, _WEIGHTS) for file in sorted(path.glob(kind))]
    version = hashlib.sha256(repr([(file, file.stat().st_mtime_ns) for file in files]).encode())
    return _once(f"{path.name}-{version.hexdigest()[:12]}.gguf", lambda work: _convert(path, work))


def _once(name: str, make: Callable[[Path], Path]) -> Path:
    path = cache() / "models" / name
    if path.exists():
        return path
    from filelock import FileLock

    print(f"Preparing {path}. This happens once.", file=sys.stderr)
    # The work folder outlasts an interruption, so finished downloads are not repeated.
    work = path.with_suffix(".partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            work.mkdir(exist_ok=True)
            made = make(work)
            with made.open("r+b") as file:
                os.fsync(file.fileno())
            made.replace(path)
            shutil.rmtree(work)
    return path


def _convert(folder: Path, work: Path, repo: str = "") -> Path:
    from callsheet.models.local import convert

    if repo:
        _download(repo, _DESCRIPTION, folder, quiet=True)
    writer = convert.describe(folder)
    if repo:
        _download(repo, (_WEIGHTS,), folder)
    print("Converting the model to GGUF.", file=sys.stderr)
    convert.write(writer, folder, work / "model.gguf")
    return work / "model.gguf"


def _download(repo: str, patterns: tuple[str, ...], folder: Path, quiet: bool = False) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

    (disable_progress_bars if quiet else enable_progress_bars)()
    try:
        listing = hub.model_info(repo, timeout=20)
        offered = [file.rfilename for file in listing.siblings or ()]
        wanted = [file for file in offered if any(fnmatch(file, each) for each in patterns)]
        for file in wanted:
            if not quiet:  # The bar is drawn only on a terminal.
                print(f"Downloading {file} from {repo}.", file=sys.stderr)
            hub.hf_hub_download(repo, file, local_dir=folder)
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        raise ModelError(
            f"Could not download {repo} from {hub.constants.ENDPOINT}: {error}. Check the name and"
            " the network, set HF_ENDPOINT to a mirror, or use local:FILE.gguf."
        ) from error
    if not wanted:
        files = ", ".join(file for file in offered if file.endswith(".gguf"))
        hint = f" Use local:{repo}/FILE with one of: {files}." if files else ""
        raise ModelError(f"{repo} has no {patterns[0]}.{hint}")
    return folder
