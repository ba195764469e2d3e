import random

import pytest

from callsheet.spelling import Words, links_in, phrases_of, plain, telling_phrases


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("See https://a.example/x?y=1.", ["https://a.example/x?y=1"]),
        ("(www.a.example), or b.example/x!", ["www.a.example", "b.example/x"]),
        ("![x](https://a.example/p.png?q=1)", ["https://a.example/p.png?q=1"]),
        ('<a href="https://a.example">a.example</a>', ["https://a.example"]),
        ("https://a.example/wiki/A_(b)", ["https://a.example/wiki/A_(b)"]),
        (
            "请看https://a.example/x，再看HTTP://b.example。谢谢",
            ["https://a.example/x", "HTTP://b.example"],
        ),
        ("https://a.example/秘密", ["https://a.example/秘密"]),
        ("https://a.example'@b.example/x", ["https://a.example'@b.example/x"]),
        ("https://a.example。b。example", ["https://a.example。b。example"]),
        ("line\nhttps://a.example\nnext", ["https://a.example"]),
        ("see-https://a.example", ["https://a.example"]),
        ("ftp://a.example https:b.example", ["ftp://a.example", "https:b.example"]),
        ("src=//a.example b.example?q=1", ["//a.example", "b.example?q=1"]),
        ("10.0.0.1:80/x a.example:8/y", ["10.0.0.1:80/x", "a.example:8/y"]),
        ("见 恶意.com/x", ["恶意.com/x"]),
        ("见 evil.中国/x", ["evil.中国/x"]),
        ("见 www.恶意.cn", ["www.恶意.cn"]),
        ("1.输入/输出，2.读/写。支持.txt 文件", []),
        ("and/or 1.5/2, a.txt, ann@a.example, 12:30. Is it a.example? // note", []),
    ],
)
def test_links_are_found(text, links):
    assert list(links_in(text)) == links


@pytest.mark.parametrize(
    ("value", "text", "stands"),
    [
        ("ann@a.example", "Mail Ann@A.example.", True),
        ("ann@a.example", "Mail 'ann@a.example', or Bo <bo@a.example>", True),
        ("ann@a.example", "发给ann@a.example，谢谢", True),
        ("ann@www.a.example", "to:ann@www.a.example", True),
        ("张三", "给张三转账", True),
        ("Bob", "Read Bob's page", True),
        ("Le Petit Hôtel", "Book 'Le Petit Hôtel' now", True),
        ("http://www.a.example", "Read www.a.example, please", True),
        ("a.example/x", "打开https://a.example/x然后总结", True),
        ("https://a.example", "Look at a.example.", True),
        ("/tmp/a.txt", "Delete /tmp/a.txt.", True),
        ("13", "June 13, at noon", True),
        ("13", "file 113 or 13.5 or 13-b or a/13", False),
        ("a.example", "Mail ann@a.example", False),
        ("ann@a.example", "Mail jo.ann@a.example or ann@a.example.org", False),
        ("brien@a.example", "Mail o'brien@a.example", False),
        ("ller@a.example", "Mail müller@a.example", False),
        ("三@a.example", "Mail 张三@a.example", False),
        ("b.example", "Open https://a.example/?to=b.example", False),
        ("https://a.example", "Open https://a.example:8080", False),
        ("Petit Book", "Book 'Le Petit'", False),
        ("\u212aim@a.example", "Mail kim@a.example", False),
        (",", "a, b", False),
        ("", "a", False),
    ],
)
def test_a_value_stands_whole_or_not_at_all(value, text, stands):
    assert (value in Words([text])) is stands
    if stands:
        assert set(telling_phrases(plain(value))) <= set(phrases_of(text))


def test_two_texts_do_not_run_together():
    assert "a b" not in Words(["a ", "b"])


def test_any_text_can_be_read():
    choose = random.Random(1)
    pieces = [*"./:@'\"<>()。，张 \n\\?#-\x00\ud800", "www.", "https://", "a", "a.bc", "1"]
    for _ in range(3000):
        text = "".join(choose.choices(pieces, k=choose.randrange(12)))
        assert all(link and link in text for link in links_in(text)), text
        assert text not in Words([]), text
