import re
from pathlib import Path

import pytest

from callsheet.server import console

SCRIPTS = Path(console.__file__).parent / "scripts"


def test_the_page_needs_no_key_and_has_a_strict_policy(site):
    response = site.ann.get("/", headers={"Authorization": ""})
    policy = response.headers["content-security-policy"]
    assert response.status_code == 200 and "default-src 'none'" in policy
    assert not re.search(r"unsafe|http|data:|\*", policy)
    assert site.ann.get("/", headers={"If-None-Match": response.headers["etag"]}).status_code == 304


@pytest.mark.parametrize("name", ["__init__.py", "scripts", "..%2Fapp.py", "missing.js"])
def test_only_the_consoles_files_are_served(site, name):
    assert site.ann.get(f"/console/{name}").status_code == 404


def test_a_browser_keeps_only_the_files_of_this_very_version(site):
    page = site.ann.get("/")
    script = re.search(r'src="(console/v-\w+/scripts/main.js)"', page.text)[1]
    assert page.headers["cache-control"] == "no-cache"
    assert "immutable" in site.ann.get(f"/{script}").headers["cache-control"]
    other = site.ann.get(f"/console/v-{'0' * 16}/scripts/main.js")
    assert (other.status_code, other.headers["cache-control"]) == (200, "no-cache")


def test_every_text_has_a_chinese_one_with_the_same_places():
    table = dict(re.findall(r'"(.+)":\s+"(.+)",', (SCRIPTS / "chinese.js").read_text("utf-8")))
    code = "".join(path.read_text("utf-8") for path in SCRIPTS.rglob("*.js"))
    assert set(re.findall(r'\bt\(\s*"([^"]+)"', code)) - set(table) == set()
    for pair in table.items():
        english, chinese = (sorted(re.findall(r"{\w+}", text)) for text in pair)
        assert english == chinese, pair
