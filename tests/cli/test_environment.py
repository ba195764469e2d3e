"""Variables that a platform sets, and that only look like settings."""

import pytest

from callsheet.cli.parser import parse


@pytest.mark.parametrize(
    ("command", "setting", "value", "read"),
    [
        ("serve", "port", "tcp://10.0.0.7:80", 8000),
        ("serve", "port", "udp://[fd00::7]:80", 8000),
        ("serve", "port", "9000", 9000),
        ("worker", "metrics_port", "tcp://10.0.0.7:9090", None),
    ],
)
def test_a_kubernetes_service_is_not_taken_for_a_port(monkeypatch, command, setting, value, read):
    monkeypatch.setenv(f"CALLSHEET_{setting.upper()}", value)
    assert getattr(parse([command]), setting) == read
