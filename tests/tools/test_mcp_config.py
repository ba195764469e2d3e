from pathlib import Path

import pytest

from callsheet import UsageError
from callsheet.tools.mcp.config import configured, single

CONFIG = """{
  // 注释
  "inputs": [{"id": "shop-token"}, {"id": "region", "default": "eu"},],
  "servers": {
    "files": {"command": "run", "args": ["${workspaceFolder}${/}a", "$5", 1.10, "${NOPE:-b}"],
              "env": {"PORT": 80, "ON": true, "REGION": "${input:region}"}, "envFile": ".env"},
    "shop": {"url": "http://127.0.0.1/${env:STAGE}", /* a // b */
             "headers": {"Authorization": "Bearer ${input:shop-token}"},},
    "off": {"command": "run", "disabled": true},
  },
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_people_save_it(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "t")
    monkeypatch.setenv("STAGE", "test")
    (tmp_path / ".env").write_text("\ufeffSAVED=1\nPORT=1\n")
    path = tmp_path / ".vscode" / "mcp.json"
    path.parent.mkdir()
    path.write_text(CONFIG, encoding, newline="\r\n")
    files, shop = configured(path).values()
    assert (files.args, files.cwd) == ([f"{tmp_path}/a", "$5", "1.10", "b"], str(tmp_path))
    assert files.env == {"SAVED": "1", "PORT": "80", "ON": "true", "REGION": "eu"}
    assert (shop.url, shop.headers) == ("http://127.0.0.1/test", {"authorization": "Bearer t"})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "${env:NOPE}"}, "Set the environment variable NOPE"),
        ({"command": "${input:my-key}"}, "Set the environment variable MY_KEY"),
        ({"command": "a", "args": "b"}, "args"),
        ({"command": "a", "envFile": "missing.env"}, "missing.env"),
        ({"url": "ws://127.0.0.1"}, "must be an address"),
        ({}, "either"),
        ("run", "object"),
    ],
)
def test_a_bad_entry_is_named_and_the_others_stay(entry, message):
    servers = configured({"mcpServers": {"bad": entry, "good": {"command": "run"}}})
    assert message in str(servers["bad"])
    assert servers["good"].command == "run"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"servers":\n{"a" 1}}', "line 2"),
        ('{"servers": {"a": {}, "a": {}}}', "Duplicate"),
        ("[]", "lists no servers"),
        ("", "read as JSON"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * 2**21, "over 256 KB", id="huge"),
    ],
)
def test_a_bad_file_says_why(text, message, tmp_path):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        configured(tmp_path / "mcp.json")


def test_commands_urls_and_files_are_told_apart():
    assert single("run --config 'my file.json'").args == ["--config", "my file.json"]
    assert single(r"run a\ b").args == ["a b"]
    assert repr(single("https://me:pw@example.com/key/mcp?key=1")) == "example.com"
    assert single("mcp.json") is single(Path("my servers.JSON")) is None


RUN = {"command": "run"}


@pytest.mark.parametrize(
    "config",
    [
        {"mcpServers": {"on": RUN | {"enabled": True, "disabled": False}, "off": RUN | flag}}
        for flag in ({"enabled": False}, {"isActive": False}, {"disabled": "true"}, {"enabled": 0})
    ]
    + [
        {"mcpServers": {"on": RUN, "off": RUN}, "disabledMcpServers": ["off"]},
        {"mcpServers": {"on": RUN, "off": RUN}, "mcp": {"excluded": ["off"]}},
        {"mcpServers": {"on": RUN, "off": RUN}, "mcp": {"allowed": ["on"]}},
        {"mcp": {"servers": {"on": RUN, "off": {"enabled": False}}}},
        {"on": RUN, "off": RUN | {"enabled": False}},
    ],
)
def test_a_server_that_is_turned_off_is_left_out(config):
    assert list(configured(config)) == ["on"]


@pytest.mark.parametrize("name", ["shop", "mcp", "servers"])
def test_servers_may_stand_at_the_top_level(name):
    far = {"type": "http", "url": "http://127.0.0.1/mcp"}
    servers = configured({"$schema": "x", name: RUN, "far": far, "typo": {"comand": "run"}})
    assert list(servers) == [name, "far", "typo"]
    assert (servers[name].command, servers["far"].url) == ("run", far["url"])
    assert "either" in str(servers["typo"])


def test_a_file_of_another_kind_is_no_config():
    with pytest.raises(UsageError, match="lists no servers"):
        configured({"name": "shop", "scripts": {"test": "run"}})
