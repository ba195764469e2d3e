"""How much a model can read at once: as its user said, or as its refusals and its usage show.

No tokenizer is used. A request's *size* is the UTF-8 bytes of its text, which follow its tokens far
more closely than characters do, and the tokens that the provider reports give the ratio.
"""

import re

from msgspec import Struct

from callsheet.errors import ModelError
from callsheet.messages import Reply, Request, Spent, bytes_in

SMALLEST = 256  # tokens. A lower number in a refusal is about something else.
MOST_RESERVED = 8192  # tokens kept free for the reply, unless `max_tokens` asks for more
LEAST_RATIO = 0.1  # Fewer tokens for a byte than this are no true count.
SAMPLE = 2000  # bytes. The tokens of a smaller request are mostly those of the chat template.
CUTS_SILENTLY = ("ollama", "lmstudio")
_MAY_CUT = (*CUTS_SILENTLY, "openai-chat")  # The last may be one of the others.

_STATED = (
    r"(\d+) maximum\b"  # Anthropic and Mistral
    r"|context limit: \d+ \+ \d+ > (\d+)"  # Anthropic, when max_tokens doesn't fit
    # OpenAI, DeepSeek, vLLM, SGLang, OpenRouter, xAI, Together, llama.cpp and LM Studio
    r"|(?:context|prompt|maximum model|allowed input) (?:length|size|window)"
    r"(?: is| of)?(?: only)? \(?(\d+)"
    r"|tokens allowed \(?(\d+)"  # Gemini
    r"|token limit: (\d+)"  # Kimi
    r"|input length should be \[1, (\d+)\]"  # Qwen
)
# No tokenizer makes one token of several of these: a word, three digits, three Chinese characters.
_PIECE = r"[\u3040-\u9fff\uac00-\ud7af]{1,3}|\d{1,3}|[^\W\d_]+"


class Count(Struct, frozen=True):
    """The size of a request, and the input tokens that its provider counted."""

    size: int = 0
    tokens: int = 0


class Overflow(Struct, frozen=True):
    """A request was too large. Either number is 0 if the provider did not give it away."""

    window: int = 0
    sent: int = 0  # tokens


class Window:
    """One model's, shared by all its runs."""

    def __init__(self, tokens: int | None, max_tokens: int | None) -> None:
        self.tokens = tokens
        self.max_tokens = max_tokens or 0
        self._most_taken = 0  # tokens in one request
        self._ratio = 0.3  # tokens for a byte, in a conversation that has no count of its own

    def learn(self, tokens: int) -> None:
        if tokens >= SMALLEST:
            self.tokens = min(tokens, self.tokens or tokens)

    def note(self, count: Count, refused: int = 0) -> None:
        """Learn from a request that was answered, perhaps after one of the size `refused`."""
        if (ratio := count.tokens / count.size) < LEAST_RATIO:
            return
        self._most_taken = max(self._most_taken, count.tokens)
        if refused:
            self.learn(max(int(refused * ratio), self._most_taken))
        # A client's history is fitted anew for each request. Small changes of the ratio are
        # ignored, so that it is cut at the same place as the last time.
        if count.size > 2 * SAMPLE and not 0.8 < ratio / self._ratio < 1.2:
            self._ratio = ratio

    def budget(self) -> int:
        """The tokens that a request may have. The rest of a known window is left for the reply."""
        window = self.tokens or 0
        reserved = max(min(window // 4, MOST_RESERVED), min(self.max_tokens, window // 2))
        return window - reserved

    def room(self, last: Count) -> int | None:
        """The size that a request may have, going by the last count in its conversation."""
        if self.tokens is None:
            return None
        if last.tokens < last.size * LEAST_RATIO:
            last = Count()
        ratio = (last.tokens + SAMPLE * self._ratio) / (last.size + SAMPLE)
        return last.size + int((self.budget() - last.tokens) / ratio)


def stated_in(error: ModelError) -> Overflow:
    """The numbers in a refusal for size."""
    words = re.sub(r"(?<=\d),(?=\d{3}\b)", "", str(error).lower())
    if not (found := re.search(_STATED, words)):
        return Overflow()
    window = int(found[found.lastindex or 0])
    numbers = map(int, re.findall(r"(?<![\w-])\d{3,8}(?![\w-])", words))
    return Overflow(window, next((number for number in numbers if number > window), 0))


def cut_prompt(request: Request, size: int, reply: Reply, last: Count) -> Overflow | None:
    """Whether the server dropped a part of the request and answered all the same, as Ollama does.

    Such a server reports only the tokens that it kept, which fill its window or half of it. `last`
    is the count of an earlier request that this one extends, if there is one.
    """
    vendor, tokens = reply.model.partition(":")[0], reply.usage.input_tokens
    if size < 4096 or not tokens or vendor not in _MAY_CUT:
        return None
    window = 1 << (tokens - 3).bit_length()  # Ollama keeps two tokens more than a half.
    is_full = window >= 2048 and tokens > window * 0.85
    if not is_full and vendor not in CUTS_SILENTLY:
        return None
    if is_full and last.size and size > last.size + 200 and tokens <= last.tokens:
        return Overflow(window)
    if size > tokens * 5:
        pieces = sum(len(re.findall(_PIECE, text)) for text in _texts_of(request))
        if tokens < pieces * 0.8:
            return Overflow(window if is_full else 0, pieces if is_full else 0)
    return None


def refuse_if_cut(request: Request, reply: Reply) -> None:
    """Raise if the server dropped a part of a request that is not ours to shorten."""
    if reply.model.partition(":")[0] not in _MAY_CUT:
        return
    size = sum(map(bytes_in, _texts_of(request)))
    if cut_prompt(request, size, reply, Count()):
        error = ModelError(
            f"{reply.model} read only {reply.usage.input_tokens:,} tokens of a longer request. "
            "Send fewer messages, or raise its window, as with OLLAMA_CONTEXT_LENGTH.",
            "context",
        )
        error.retries = reply.retries
        error.wasted = (*reply.wasted, Spent(reply.model, reply.usage, reply.cost))
        raise error


def _texts_of(request: Request) -> list[str]:
    return [request.instructions, *(message.text for message in request.messages)]


def cut_reply(reply: Reply, max_tokens: int = 0) -> Overflow | None:
    """Whether the reply stopped because the window was full, as llama.cpp's do.

    The tokens of such a reply and of its request add up to a round number. That can also happen by
    chance to a reply that was stopped by a limit on its length. So a reply doesn't count if it
    reached `max_tokens`, or if its own length is a round number, as a server's limit would be.
    """
    usage = reply.usage
    if reply.finish != "cut" or usage.output_tokens > usage.input_tokens:
        return None
    written = usage.output_tokens
    if 0 < max_tokens <= written or (written and not (written % 64 and written % 50)):
        return None
    near = range(usage.total_tokens - 1, usage.total_tokens + 2)
    windows = (n for n in near if n >= SMALLEST and (n % 256 == 0 or n % 1000 == 0))
    return next((Overflow(window) for window in windows), None)


def may_be_about_images(error: ModelError) -> bool:
    """Whether images may be the cause. Many servers only say that the request is malformed."""
    if error.kind != "provider" or error.status == 429:
        return False
    words = r"image|vision|multi-?modal|\bpdf\b|图片"
    return error.status in (400, 415, 422) or bool(re.search(words, str(error).lower()))
