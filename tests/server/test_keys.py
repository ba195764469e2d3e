from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

from callsheet import Agent, UsageError, create_app
from callsheet.server.keys import add_key, keys_file, list_keys, remove_key
from callsheet.testing import Script


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CALLSHEET_API_KEY", raising=False)


def test_a_key_is_stored_hashed_and_private():
    secret = add_key("小王", ["approve"], 30)
    (key,) = list_keys()
    assert (key.name, key.scopes, key.rate) == ("小王", ("approve",), 30)
    assert secret not in keys_file().read_text()
    assert keys_file().stat().st_mode & 0o077 == 0


def test_keys_added_at_once_are_all_kept():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_key, "abcdefgh"))
    assert len(list_keys()) == 8


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: add_key("ann"),
        lambda: add_key("owner"),
        lambda: add_key(""),
        lambda: add_key("a\nb"),
        lambda: add_key("bob", [""]),
        lambda: add_key("bob", rate=0),
        lambda: add_key("bob", rate=float("nan")),
        lambda: remove_key("bob"),
    ],
)
def test_a_mistake_changes_nothing(mistake):
    add_key("ann")
    with pytest.raises(UsageError):
        mistake()
    assert [key.name for key in list_keys()] == ["ann"]


def test_the_file_counts_as_it_is_now():
    headers = {"Authorization": f"Bearer {add_key('ann')}"}
    client = TestClient(create_app(Agent(Script())), headers=headers)
    text = keys_file().read_text()
    keys_file().write_text(f"\n{text}\n", "utf-8-sig", newline="\r\n")
    assert client.get("/api/me").json()["id"] == "ann"
    keys_file().write_text(text[:-5])
    assert client.get("/api/me").status_code == 503
    with pytest.raises(UsageError, match="can't be read"):
        add_key("bob")
    keys_file().write_text(text)
    remove_key("ann")
    assert client.get("/api/me").status_code == 401


def test_an_app_is_never_open_to_all():
    with pytest.raises(UsageError, match="always wants a key"):
        create_app(Agent(Script()))


@pytest.mark.parametrize("tenant", ["", " shop", "a\\nb"])
def test_a_tenant_that_was_mistyped_in_the_file_is_named_and_reaches_nothing(tenant):
    headers = {"Authorization": f"Bearer {add_key('ann', ['admin'], tenant='shop')}"}
    client = TestClient(create_app(Agent(Script())), headers=headers)
    keys_file().write_text(keys_file().read_text().replace('"shop"', f'"{tenant}"'))
    assert client.get("/api/runs").status_code == 503
    with pytest.raises(UsageError, match="is empty, has a line break or has spaces around it"):
        add_key("bob")
