from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet.errors import ModelError
from callsheet.models.protocols import sse


def split(stream, cuts=()):
    splitter, edges = sse.EventSplitter(), [0, *sorted(cuts), len(stream)]
    chunks = (stream[a:b] for a, b in pairwise(edges))
    return [event for chunk in chunks for event in splitter.feed(chunk)] + splitter.finish()


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (b"data: a\n\ndata:b\r\n\r\ndata: c\r\r", [b"a", b"b", b"c"]),
        (b"data: a\ndata:  b\ndata\n\n", [b"a\n b\n"]),
        (b": hello\n\nevent: x\nid: 1\nretry: 5\ndata: a\n: more\n\n", [b"a"]),
        (b"\xef\xbb\xbfdata: a\n\n", [b"a"]),
        ("data: a\u2028\x85\x0b\x0cb\n\n".encode(), ["a\u2028\x85\x0b\x0cb".encode()]),
        (b"data: last", [b"last"]),
        (b"data:\n\n\n\n", []),
        (b'error: {"code":500}\n\n', [b'{"error": {"code":500}}']),
    ],
)
def test_framing_whole_and_byte_by_byte(stream, events):
    assert split(stream) == split(stream, range(len(stream))) == events


LINE = st.binary(min_size=1).filter(lambda line: b"\r" not in line and b"\n" not in line)
CUTS = st.lists(st.integers(0, 200))


@given(st.lists(st.lists(LINE, min_size=1)), st.sampled_from([b"\n", b"\r\n", b"\r"]), CUTS)
def test_events_survive_any_line_end_and_any_split(events, end, cuts):
    stream = b"".join(b"".join(b"data: " + line + end for line in e) + end for e in events)
    assert split(stream, cuts) == [b"\n".join(lines) for lines in events]


@given(st.lists(st.sampled_from([b"data", b":", b" ", b"\r", b"\n", b"x", b"error"])), CUTS)
def test_splitting_never_matters(pieces, cuts):
    stream = b"".join(pieces)
    assert split(stream, cuts) == split(stream)


@pytest.mark.parametrize("chunk", [b"x" * 10, b"data: xxxx\n"])
def test_an_endless_event_is_refused(chunk, monkeypatch):
    monkeypatch.setattr(sse, "EVENT_BYTES", 1000)
    splitter = sse.EventSplitter()
    with pytest.raises(ModelError, match="An event"):
        for _ in range(1000):
            splitter.feed(chunk)
