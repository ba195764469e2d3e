"""The digests that steps and journals hold in place of text. Stored ones must stay equal to new
ones, so the way that they are made never changes.
"""

import hashlib


def digest_of(name: str, shown: str) -> str:
    """The digest by which the ledger knows a call, from its tool and its arguments as shown."""
    return hashlib.sha256(f"{name}\n{shown}".encode(errors="surrogatepass")).hexdigest()[:32]


def key_of(*texts: str) -> str:
    """A digest by which the journal finds a run."""
    joined = "".join([f"{len(text)} {text}" for text in texts])
    return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()[:24]


def answer_key(question: str, text: str) -> str:
    """The key of a question's key and its answer. Only the last line counts, since a stream puts
    the earlier replies ahead of the answer."""
    return key_of(question, "".join(text.rstrip().rpartition("\n")[2].split()))
