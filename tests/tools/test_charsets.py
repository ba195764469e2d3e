import json

import pytest
import webencodings

from callsheet import Registry, openapi
from callsheet.charsets import decode
from tests.provider import Raw
from tests.tools.service import Service

SAMPLES = {
    "gbk": ("喆记€😀", "gb18030"),
    "big5": ("香港嘅", "big5hkscs"),
    "shift_jis": ("①髙", "cp932"),
    "euc-jp": ("お茶", "euc_jp"),
    "euc-kr": ("똠방", "cp949"),
    "windows-874": ("ชา…", "cp874"),
    "windows-1251": ("чай", "cp1251"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_label_of_a_character_set_reads_as_in_a_browser(name):
    text, codec = SAMPLES[name]
    labels = [label for label, meant in webencodings.LABELS.items() if meant == name]
    wrong = [label for label in labels if decode(text.encode(codec), label.upper()) != text]
    assert labels and not wrong


@pytest.mark.parametrize(
    ("body", "label", "text"),
    [
        (b"\x93\x805\x94", "iso-8859-1", "“€5”"),
        (b"\x93\x805\x94", "us-ascii", "“€5”"),
        ("\ufeff茶".encode(), "gb2312", "茶"),
        ("茶".encode("utf-16"), "utf-16", "茶"),
        ("茶".encode(), "utf8mb4", "茶"),
        ("茶".encode(), "base64", "茶"),
        ("茶".encode(), None, "茶"),
    ],
)
def test_other_labels(body, label, text):
    assert decode(body, label) == text


async def test_a_service_that_labels_everything_gb2312():
    paths = {"/shop": {"get": {"operationId": "shop", "summary": "喆记茶行"}}}
    document = json.dumps({"openapi": "3.1.0", "paths": paths}, ensure_ascii=False)
    label = {"Content-Type": "application/json; charset=gb2312"}
    with Service(lambda _: Raw(document.encode("gbk"), headers=label)) as service:
        async with Registry([openapi(f"{service.url}/api.json", base_url=service.url)]) as tools:
            assert "喆记茶行" in (await tools.declared()).tools[0].description
            assert "喆记茶行" in (await tools.execute("shop", "{}")).result
