"""Which words of an MCP server's command are taken for keys."""

from argparse import Namespace

import pytest

from callsheet.cli.session import _same_setup
from callsheet.tools.mcp.config import configured, single
from callsheet.tools.remote.credentials import secrets_in

KEYS = [
    "sk-live-abcdefgh",
    "ghp_abcdefghijklmnop",
    "9fK2mQ7xLw0pZr4T",
    "3f2b8c1e-77aa-4c0d-9e51-0a1b2c3d4e5f",
    "d41d8cd98f00b204e9800998ecf8427e",
    "AKIAIOSFODNN7EXAMPLE",
    "wJalrXUtnFEMIKMDENGbPxRfiCY",
    "hunter2hunter2",
]
PLACES = [
    "server {}",
    "npx -y server -k {}",
    "server --licence={}",
    "LICENCE={} server",
    """HEADERS='{{"X-Shop": "{}"}}' server""",
    "npx mcp-remote https://example.com/s/{}/mcp",
    "https://example.com/s/{}/mcp",
    "DSN=https://{}@errors.example.com/1 server",
    "server --database mysql://db.example.com/shop?licence={}",
]


def secrets_of(command):
    return secrets_in({}, single(command).settings())


@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_known_by_its_look(key):
    assert [place for place in PLACES if key not in secrets_of(place.format(key))] == []


@pytest.mark.parametrize(
    "command",
    [
        "npx -y @modelcontextprotocol/server-filesystem /home/ann/d41d8cd98f00b204e980",
        "uvx mcp-server-sqlite3 --db-path orders-20270105.sqlite3",
        "npx -y @upstash/context7-mcp@1.0.14",
        "java -jar ShopCatalogueServer.jar",
        "server --project-id 3f2b8c1e-77aa-4c0d-9e51-0a1b2c3d4e5f",
        "server --workspace=3f2b8c1e-77aa-4c0d-9e51-0a1b2c3d4e5f",
        "TEAM_ID=3f2b8c1e-77aa-4c0d-9e51-0a1b2c3d4e5f server",
        "server --projectId ab12cd34ef56gh78",
        "S3_BUCKET=k8s-prod-i18n-s3bucket NOTION_PAGE=1429989fe8ac4effbc8f57f56486db54 server",
        "server --commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "JIRA_URL=https://acme2b4u7x9k.example.com/browse server",
        "server postgresql://ann@d1a2b3c4d5e6f7.example.com:5432/b2b2c_sales2024q1",
        "uvx token-counter key_accounts",
        "docker run -e TOKEN_LIMIT -e KEY_VAULT_NAME server",
        r"server 'C:\Users\ann\proj1a2b3c4d5e'",
    ],
)
def test_packages_paths_and_named_ids_are_no_keys(command):
    assert secrets_of(command) == []


def test_a_key_is_known_by_the_variable_that_it_came_from(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "opensesame")
    [server] = configured({"shop": {"command": "server", "args": ["${SHOP_TOKEN}"]}}).values()
    assert secrets_in({}, server.settings()) == ["opensesame"]


def test_the_command_line_repeats_no_command_that_holds_a_key():
    class Flags(Namespace):
        def __getattr__(self, name):
            return None

    commands = ["server sk-live-abcdefgh", "server --token hunter22", "server orders"]
    words = _same_setup(Flags(sources=[("--mcp", command) for command in commands]))
    assert list(words)[1::2] == ["...", "...", "server orders"]
