"""A request's URL and credential, either of which may differ for each attempt."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import SplitResult

from msgspec import Struct
from multidict import CIMultiDict
from yarl import URL

from callsheet.errors import ModelError
from callsheet.headers import spellings
from callsheet.models import address, clouds
from callsheet.models.protocols.base import Protocol, Target
from callsheet.proxy import proxy_for

if TYPE_CHECKING:
    from callsheet.models.credentials import Credentials, KeyFunction

FETCH_SECONDS = 60  # how long a request waits for its credential


class Credential(Struct, frozen=True):
    token: str
    expires: float = 0.0  # on the clock of `time.time`, which also runs while a laptop sleeps
    project: str = ""  # the Google Cloud project that came with it
    headers: dict[str, str] = {}


class Ticket(Struct, frozen=True):
    """The URLs and headers that go with one credential."""

    credential: Credential
    urls: list[URL]  # for a whole reply, and for a stream
    headers: CIMultiDict[str]  # in aiohttp's own type, which spares it a copy for each request
    secrets: list[str]  # what no error may show


class Access:
    """Finds the credential in this order: `api_key`, the key's variable, the cloud's own login."""

    def __init__(
        self,
        protocol: Protocol,
        target: Target,
        base_url: SplitResult | None,
        api_key: "str | KeyFunction | None",
        headers: Mapping[str, str],
    ) -> None:
        self._protocol, self._target, self._headers = protocol, target, headers
        vendor = target.vendor
        base = self._base = address.base_of(vendor, base_url)
        self.origin, self.proxy = address.origin(base), proxy_for(base)
        self.changing: Credentials | None = None
        self.ticket: Ticket | None = None  # the latest
        variables = " or ".join(vendor.key_variables)
        self.advice = "Check the key." if api_key else f"Check {variables}."
        if callable(api_key):
            from callsheet.models.credentials import FromFunction

            self.changing = FromFunction(api_key)
            return
        signed = any("auth" in name or "key" in name for name in headers)
        required = not signed and not vendor.cloud
        key = address.key_for(vendor, base, required) if api_key is None else api_key.strip()
        if key is None and vendor.cloud and not signed and address.is_trusted(vendor, base):
            self._log_in(variables)
            return
        if not key:
            withheld = "the cloud's credential" if vendor.cloud else variables
            self.advice = (
                f"No key was sent, since {withheld} goes only to the vendor's own address. "
                f"Pass api_key=, or set the key and {vendor.url_variable or 'no base URL'}."
            )
        self.ticket = self._ticket_for(Credential(key or ""))

    def _log_in(self, variables: str) -> None:
        from callsheet import extras
        from callsheet.models.credentials import Renewing
        from callsheet.models.logins import login

        vendor = self._target.vendor
        if missing := extras.lack(vendor.cloud, "The cloud's own login"):
            setting = f"Set {variables}, or pass" if variables else "Pass"
            raise ModelError(f"There is no key. {setting} api_key=. {missing}", "auth")
        region = clouds.aws_region(self._base) if vendor.cloud == "bedrock" else ""
        self.changing = Renewing(login(vendor, region))
        cloud = clouds.CLOUDS[vendor.cloud]
        self.advice = f"The login needs {cloud.rights}. To use another: {cloud.advice}"

    async def current(self) -> Ticket:
        if self.changing is None:
            assert self.ticket
            return self.ticket
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                credential = await self.changing.current()
        except TimeoutError:
            message = f"No credential for {self.origin} came within {FETCH_SECONDS} s."
            raise ModelError(message, "timeout", retryable=True) from None
        ticket = self.ticket
        if ticket is None or ticket.credential is not credential:
            ticket = self.ticket = self._ticket_for(credential)
        return ticket

    def _ticket_for(self, credential: Credential) -> Ticket:
        protocol, target, key = self._protocol, self._target, credential.token
        if not (key.isascii() and key.isprintable()):
            raise ModelError("The key holds a character that no key has. Copy it again.", "auth")
        base = clouds.with_project(self._base, credential.project)
        if key and self._is_bearer():
            signature = protocol.headers(target, None) | {"Authorization": f"Bearer {key}"}
        else:
            signature = protocol.headers(target, key or None)
        headers = {"Content-Type": "application/json"} | signature | credential.headers
        named = {name.title(): value for name, value in (*headers.items(), *self._headers.items())}
        return Ticket(
            credential,
            [_url(base, protocol.path(target, stream)) for stream in (False, True)],
            CIMultiDict(named),
            spellings(filter(None, (key, self.proxy, base.query, *self._headers.values()))),
        )

    def _is_bearer(self) -> bool:
        """Whether the cloud wants the key as a bearer token, whatever header its protocol uses."""
        cloud = self._target.vendor.cloud
        if cloud == "bedrock":  # AWS documents x-api-key for Claude on the runtime host alone.
            return "bedrock-runtime" not in self.origin
        return cloud == "vertex" or (cloud == "azure" and self.changing is not None)


def _url(base: SplitResult, path: str) -> URL:
    path, _, query = path.partition("?")
    query = "&".join(filter(None, (base.query, query)))
    return URL(base._replace(path=base.path + path, query=query).geturl())
