"""A model with a context window, which counts tokens roughly as a real tokenizer does."""

from msgspec.structs import replace

from callsheet.jsontext import encode
from callsheet.messages import Reply, Usage
from callsheet.testing import Script, fail

NUMBERED = "This model's maximum context length is {} tokens. However, you requested {} tokens."
UNNUMBERED = "Your input exceeds the context window of this model."


def tokens_in(request):
    """Four ASCII characters make a token, and each other character makes one and a half."""
    texts = [request.instructions, encode(request.tools.tools).decode()]
    for message in request.messages:
        texts += [message.text, "role" * 4, "img." * 1000 * len(getattr(message, "images", ()))]
        texts += [call.wire_name + call.arguments for call in getattr(message, "calls", ())]
    text = "".join(texts)
    plain = len(text.encode("ascii", "ignore"))
    return plain // 4 + (len(text) - plain) * 3 // 2


class Windowed(Script):
    """Answers each request that fits with `answer(request)`. `requests` has only those."""

    def __init__(self, tokens, answer=lambda request: "Noted.", words=NUMBERED, **options):
        super().__init__(**options)
        self.tokens, self.answer, self.words, self.refusals = tokens, answer, words, 0

    async def send(self, request, sink):
        if (sent := tokens_in(request)) > self.tokens:
            self.refusals += 1
            raise fail(400, self.words.format(self.tokens, sent))
        self.replies.append(self.answer)
        reply: Reply = await super().send(request, sink)
        return replace(reply, usage=Usage(sent, 5))


def said(request):
    return "\n".join(message.text for message in request.messages)
