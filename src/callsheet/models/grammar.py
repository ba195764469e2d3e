"""A request whose reply has a set form. Only the local model is held to it; servers are not."""

from callsheet.messages import Request


class GrammarRequest(Request):
    grammar: str = ""  # in GBNF, which is llama.cpp's notation
