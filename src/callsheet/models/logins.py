"""Gets a token from each cloud's own library, by that library's usual chain of credentials.

Everything here blocks, imports included, so `credentials.Renewing` calls it in a thread.
"""

import time
from collections.abc import Callable
from datetime import UTC
from functools import partial
from types import SimpleNamespace
from typing import Any

from callsheet.errors import ModelError
from callsheet.models.access import Credential
from callsheet.models.clouds import CLOUDS
from callsheet.models.vendors import Vendor

GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
FOUNDRY_SCOPE = "https://ai.azure.com/.default"
# The errors of these modules are written for users. Any other may quote a credential file.
_QUOTABLE = ("botocore.exceptions", "google.auth.exceptions", "azure.")


def login(vendor: Vendor, region: str) -> Callable[[], Credential]:
    """The function that fetches a token for this vendor. Any fault is a ModelError."""
    fetch: Callable[[], Credential]
    if vendor.cloud == "bedrock":
        fetch = _Aws(region).fetch
    elif vendor.cloud == "vertex":
        fetch = _google
    else:
        fetch = _Entra(FOUNDRY_SCOPE if vendor.protocol == "anthropic" else AZURE_SCOPE).fetch
    return partial(_explained, vendor.cloud, fetch)


def _explained(cloud: str, fetch: Callable[[], Credential]) -> Credential:
    try:
        return fetch()
    except Exception as error:
        reason = type(error).__name__
        if type(error).__module__.startswith(_QUOTABLE) and error.args:
            reason = " ".join(str(error.args[0]).split())[:400]
        message = f"No credential for {cloud} could be had. {CLOUDS[cloud].advice} ({reason})"
        raise ModelError(message, "auth", retryable=_may_pass(error)) from error


def _may_pass(error: BaseException) -> bool:
    """Whether the token server was out of reach, or said that it is busy."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    unreachable = {"ConnectionError", "HTTPClientError", "TransportError", "ServiceRequestError"}
    return bool(kinds & unreachable) or getattr(error, "retryable", False) is True


class _Aws:
    """Bedrock takes a bearer key that is signed locally, so no request needs a signature."""

    def __init__(self, region: str) -> None:
        self._region = region
        self._temporary: Any = None  # A role's or a login's credentials, which renew themselves.

    def fetch(self) -> Credential:
        from aws_bedrock_token_generator import provide_token
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        # Other credentials are read anew each time, since a tool may have rewritten their file.
        found, self._temporary = self._temporary or Session().get_credentials(), None
        if found is None:
            raise NoCredentialsError()
        frozen, seconds = found.get_frozen_credentials(), 600
        if hasattr(found, "refresh_needed"):  # The key ends with the credentials that signed it.
            seconds = next((s for s in (600, 120) if not found.refresh_needed(s)), 0)
            self._temporary = found
        key = provide_token(self._region, SimpleNamespace(load=lambda: frozen))
        return Credential(key, time.time() + seconds)


def _google() -> Credential:
    import google.auth
    from google.auth.transport.requests import Request

    request = Request()
    with request.session:
        found: Any
        found, project = google.auth.default(scopes=[GOOGLE_SCOPE], request=request)
        found.refresh(request)
    expires = found.expiry.replace(tzinfo=UTC).timestamp() if found.expiry else time.time() + 600
    quota = {"x-goog-user-project": found.quota_project_id} if found.quota_project_id else {}
    return Credential(found.token, expires, project or found.quota_project_id or "", quota)


class _Entra:
    def __init__(self, scope: str) -> None:
        self._scope = scope
        self._chain: Any = None  # It remembers which of its credentials worked.

    def fetch(self) -> Credential:
        from azure.identity import DefaultAzureCredential

        self._chain = self._chain or DefaultAzureCredential()
        token = self._chain.get_token(self._scope)
        return Credential(token.token, token.expires_on)
