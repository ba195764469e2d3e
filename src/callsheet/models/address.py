"""Where a model's requests go: the URL, the key that may go there, and the proxy on the way."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

from callsheet.errors import ModelError, UsageError
from callsheet.models.vendors import VENDORS, Vendor

_ENDPOINTS = ("/chat/completions", "/responses", "/messages")


def parse_url(text: str, source: str) -> SplitResult:
    """Check a base URL. The error doesn't quote it, since it may hold a secret."""
    with suppress(ValueError):
        url = urlsplit(text.strip())
        if url.username is not None:
            raise UsageError(f"{source} holds a user name. Pass api_key= or headers= instead.")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    raise UsageError(
        f"{source} must be like https://host/v1 or http://localhost:8000/v1, with no user name."
    )


def base_of(vendor: Vendor, given: SplitResult | None) -> SplitResult:
    url = given or _from_variable(vendor)
    if url is None and not vendor.base_url:
        raise UsageError(
            f"{vendor.name} needs your own address, such as https://NAME.openai.azure.com/openai/v1."
            f" Pass base_url= or set {vendor.url_variable}."
        )
    url = url or urlsplit(vendor.base_url)
    path = url.path.rstrip("/")
    for endpoint in _ENDPOINTS:
        path = path.removesuffix(endpoint)
    # These vendors' own SDKs take a base URL without the version, so users write both forms.
    if vendor.protocol == "anthropic" and not path.endswith("/v1"):
        path += "/v1"
    elif not path and vendor.protocol == "gemini":
        path = "/v1beta"
    elif not path and vendor.key_header == "api-key":
        path = "/openai/v1"
    return url._replace(path=path, fragment="")


def _from_variable(vendor: Vendor) -> SplitResult | None:
    text = os.environ.get(vendor.url_variable, "").strip()
    return parse_url(text, vendor.url_variable) if text else None


def origin(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.lower()}"


def key_for(vendor: Vendor, url: SplitResult, required: bool) -> str | None:
    """The key in the vendor's variable, if `url` is an address of that vendor."""
    official = origin(url) in {
        origin(urlsplit(row.base_url))
        for row in VENDORS.values()
        if set(row.key_variables) & set(vendor.key_variables)
    }
    configured = None if official else _from_variable(vendor)
    if not official and (configured is None or origin(configured) != origin(url)):
        return None
    for variable in vendor.key_variables:
        if key := os.environ.get(variable, "").strip():
            return key
    if required and (vendor.needs_key or (official and url.scheme == "https")):
        other = "" if vendor.needs_key else " For a server of your own, give its base URL."
        variables = " or ".join(vendor.key_variables)
        raise ModelError(f"There is no key. Set {variables}, or pass api_key=.{other}", "auth")
    return None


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
