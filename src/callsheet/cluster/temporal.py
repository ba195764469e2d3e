"""Where Temporal is, and how to connect to it."""

import asyncio
import logging
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from callsheet.errors import CallsheetError, UsageError

log = logging.getLogger("callsheet.cluster")
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Temporal:
    address: str
    namespace: str = "default"
    queue: str = "callsheet"
    tls: bool | None = None  # None: on if there is a key or a certificate
    api_key: str | None = field(default=None, repr=False)
    ca: str | None = None  # these three are paths of PEM files
    cert: str | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        address = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", self.address)
        if not address or not 0 < int(address[1]) < 2**16:
            raise UsageError("--temporal takes HOST:PORT, such as 127.0.0.1:7233, with no scheme.")
        for flag, name in (("namespace", self.namespace), ("queue", self.queue)):
            if not re.fullmatch(r"\w[\w.-]{0,199}", name, re.ASCII):
                raise UsageError(
                    f"--temporal-{flag} takes up to 200 letters, digits and _.-, not {name!r:.60}."
                )
        if self.api_key and not re.fullmatch("[!-~]+", self.api_key):
            raise UsageError("--temporal-api-key has a space or a character that no key has.")
        if bool(self.cert) != bool(self.key):
            raise UsageError("Give --temporal-cert and --temporal-key together.")
        if self.tls is False and (self.ca or self.cert):
            raise UsageError("A certificate needs TLS. Leave out --temporal-tls off.")

    async def client(self, *, lazy: bool = False) -> Client:
        """Make a client. With `lazy` it connects on first use, so an outage doesn't matter yet."""
        wanted = any((self.api_key, self.ca, self.cert)) if self.tls is None else self.tls
        tls = TLSConfig(
            server_root_ca_cert=_pem("ca", self.ca),
            client_cert=_pem("cert", self.cert),
            client_private_key=_pem("key", self.key),
        )
        return await Client.connect(
            self.address,
            namespace=self.namespace,
            api_key=self.api_key or None,
            tls=tls if wanted else False,
            lazy=lazy,
            runtime=_runtime(),
        )

    async def connect(self) -> Client:
        """A client that is known to work, or else one clear error."""
        advice = "Check the address, that it is up, and --temporal-tls."
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                client = await self.client()
                ours = DescribeNamespaceRequest(namespace=self.namespace)
                await client.workflow_service.describe_namespace(ours)
            return client
        except TimeoutError:
            cause = f"no answer in {CONNECT_SECONDS} seconds"
        except RPCError as error:
            cause = error.message.rstrip(".")
            if error.status == RPCStatusCode.NOT_FOUND:
                advice = "Create it, or give another --temporal-namespace."
            elif error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED):
                advice = "Check --temporal-api-key and --temporal-namespace."
        # The SDK's message nests Rust errors, and the innermost names the cause.
        except RuntimeError as error:
            cause = re.findall(r'\w[^"(){}]*', str(error))[-1].strip()
        raise CallsheetError(f"Temporal at {self.address} can't be used: {cause:.200}. {advice}")


def _pem(flag: str, path: str | None) -> bytes | None:
    if not path:
        return None
    try:
        text = Path(path).read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise UsageError(f"--temporal-{flag} {path} can't be read: {error}") from None
    if "-----BEGIN " not in text:
        raise UsageError(f"--temporal-{flag} takes a PEM file, and {path} is not one.")
    return text.encode()


@cache
def _runtime() -> Runtime:
    """The SDK's core logs through `logging`, and not straight to the terminal."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    logs = LoggingConfig(LoggingConfig.default.filter, forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=logs))
