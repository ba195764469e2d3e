"""Control tokens in text are split, and nothing else is touched."""

from hypothesis import given
from hypothesis import strategies as st

from callsheet.models.local.markup import Markup

TOKENS = ["<|end|>", "<a>", "<<a>>", "a><", "[INST]", "<｜User｜>"]
MARKUP = Markup(TOKENS)
texts = st.lists(st.sampled_from([*TOKENS, *"<>|a\n北", "end|>"])).map("".join)


@given(texts)
def test_no_token_survives(text):
    defused = MARKUP.defuse(text)
    assert not any(token in defused for token in TOKENS)
    assert defused.replace("\u200b", "") == text


@given(texts)
def test_a_copy_is_restored(text):
    markup = Markup(["<|end|>", "[INST]", "<｜User｜>"])
    assert markup.restore(markup.defuse(text)) == text


@given(st.text(st.characters(exclude_characters="<[")))
def test_other_text_is_untouched(text):
    assert MARKUP.defuse({text: [text, 1, None]}) == {text: [text, 1, None]}
    assert MARKUP.restore(text) == text
