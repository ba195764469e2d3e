from hypothesis import given
from hypothesis import strategies as st

from callsheet.server.protocols.transcript import Transcript

attempts = st.lists(st.lists(st.text("ab", max_size=3), max_size=4), min_size=1, max_size=4)


@given(attempts)
def test_what_is_sent_is_one_attempts_text_and_stands_only_if_it_is_the_last(attempts):
    transcript, sent = Transcript(), ""
    for pieces in attempts:
        transcript.reset()
        sent += "".join(map(transcript.add, pieces))
    texts = ["".join(pieces) for pieces in attempts]
    assert sent in texts
    assert transcript.stands == (sent == texts[-1])


def test_rounds_are_paragraphs():
    transcript = Transcript("\n\n")
    assert [transcript.paragraph(text) for text in ("", "a", "", "a")] == ["", "a", "", "\n\na"]
