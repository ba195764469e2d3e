"""The text of a run, for a protocol that can't take back what it has sent. There is no I/O here.

A model's stream and the narrator correct themselves with a `reset` event. Chat protocols have no
such event, so here a second attempt must repeat what was sent, and only the rest is passed on.
"""


class Transcript:
    """Each method gives the text to send next, which is never text that was sent before."""

    def __init__(self, gap: str = "") -> None:
        self._gap = gap  # what stands between two rounds
        self._empty = True
        self.retelling = False  # whether the round under way has been reset
        self._sent: list[str] = []  # in this round
        self._ahead = ""  # text that was sent, and that the new attempt has yet to repeat
        self._parted = False

    @property
    def stands(self) -> bool:
        """Whether what was sent in this round is what the model has now said."""
        return not self._parted and not self._ahead.strip()

    def add(self, text: str) -> str:
        if self._ahead:
            again, text = text[: len(self._ahead)], text[len(self._ahead) :]
            self._parted |= not self._ahead.startswith(again)
            self._ahead = self._ahead[len(again) :]
        if self._parted or not text:
            return ""
        gap = "" if self._empty or self._sent else self._gap
        self._sent.append(text)
        self._empty = False
        return gap + text

    def reset(self) -> None:
        self._ahead, self._parted, self.retelling = "".join(self._sent), False, True

    def end_round(self) -> None:
        self._sent, self._ahead, self._parted, self.retelling = [], "", False, False

    def paragraph(self, text: str) -> str:
        self.end_round()
        return self.add(text)
