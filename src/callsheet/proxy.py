"""Which proxy, if any, the environment puts between callsheet and an address."""

import os
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult

from callsheet.errors import UsageError


def proxy_for(url: SplitResult) -> str | None:
    host = url.hostname or ""
    port = url.port or (443 if url.scheme == "https" else 80)
    proxy = _variable(f"{url.scheme}_proxy") or _variable("all_proxy")
    direct = f"localhost,127.0.0.0/8,::1,0.0.0.0,{_variable('no_proxy')}".replace(",", " ").split()
    if not proxy or any(_covers(entry.lower(), host, port) for entry in direct):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise UsageError(
            f"The proxy for {host} is not an HTTP proxy, and only those are supported. "
            f"Set {url.scheme.upper()}_PROXY to an http:// address, or add the host to NO_PROXY."
        )
    return proxy


def _variable(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY, a network or a domain with an optional port, has the host."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry = entry.removesuffix(f":{port}")
    try:
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        domain = entry.lstrip("*.")
        return host == domain or host.endswith(f".{domain}")
