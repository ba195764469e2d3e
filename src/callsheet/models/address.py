"""Where a model's requests go: the URL, and the key that may go there."""

import os
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from callsheet.errors import ModelError, UsageError
from callsheet.models import clouds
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
    url = url or urlsplit(vendor.base_url or clouds.default_url(vendor.cloud))
    if not url.netloc:
        host = "services.ai" if vendor.protocol == "anthropic" else "openai"
        raise UsageError(
            f"{vendor.name} needs your own address, such as https://NAME.{host}.azure.com."
            f" Pass base_url= or set {vendor.url_variable}."
        )
    path = url.path.rstrip("/")
    for endpoint in _ENDPOINTS:
        path = path.removesuffix(endpoint)
    # These vendors' own SDKs take a base URL without the version, so users write both forms.
    if vendor.cloud == "bedrock":
        path = clouds.bedrock_path(path, vendor.protocol)
    elif vendor.cloud == "vertex":
        path = clouds.vertex_path(url, path, vendor.protocol)
    elif not path and vendor.cloud == "azure" and vendor.protocol == "anthropic":
        path = "/anthropic/v1"
    elif vendor.protocol == "anthropic" and not path.endswith("/v1"):
        path += "/v1"
    elif not path and vendor.key_header == "api-key":
        path = "/openai/v1"
    elif not path and vendor.protocol == "gemini":
        path = urlsplit(vendor.base_url).path
    elif not url.path.strip("/") and vendor.base_url.startswith("http:"):  # one that users run
        path = "/v1"
    return url._replace(path=path, fragment="")


def _from_variable(vendor: Vendor) -> SplitResult | None:
    text = os.environ.get(vendor.url_variable, "").strip()
    return parse_url(text, vendor.url_variable) if text else None


def origin(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.lower()}"


def _is_official(vendor: Vendor, url: SplitResult) -> bool:
    if vendor.cloud:
        return clouds.is_own(vendor.cloud, url)
    return origin(url) in {
        origin(urlsplit(row.base_url))
        for row in VENDORS.values()
        if set(row.key_variables) & set(vendor.key_variables)
    }


def is_trusted(vendor: Vendor, url: SplitResult) -> bool:
    """Whether a credential from the environment may go to `url`."""
    if _is_official(vendor, url):
        return True
    configured = _from_variable(vendor)
    return configured is not None and origin(configured) == origin(url)


def key_for(vendor: Vendor, url: SplitResult, required: bool) -> str | None:
    """The key in the vendor's variable, if `url` is an address of that vendor."""
    if not is_trusted(vendor, url):
        return None
    for variable in vendor.key_variables:
        if key := os.environ.get(variable, "").strip():
            return key
    if required and (vendor.needs_key or (_is_official(vendor, url) and url.scheme == "https")):
        other = "" if vendor.needs_key else " For a server of your own, give its base URL."
        variables = " or ".join(vendor.key_variables)
        raise ModelError(f"There is no key. Set {variables}, or pass api_key=.{other}", "auth")
    return None
