"""Posts each new wait and each unknown call to one URL, signed as Standard Webhooks.

A delivery is queued in the transaction of the step that it tells of, and is dropped only once the
receiver has taken it. So none is lost in a crash, and no run ever waits for the receiver.
"""

import asyncio
import base64
import hashlib
import hmac
import os
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from urllib.parse import quote, urlsplit

import aiohttp

from callsheet import pool
from callsheet.errors import JournalError, UsageError
from callsheet.journal.due import KEEP_SECONDS
from callsheet.journal.home import HOME
from callsheet.journal.records import Delivery
from callsheet.jsontext import Json, encode, encode_for_wire
from callsheet.proxy import proxy_for
from callsheet.run import State
from callsheet.server.keys import kept_secret
from callsheet.server.problems import log
from callsheet.server.service import Service
from callsheet.steps import Result, unnested

SECRET_FILE = HOME / "webhook-secret"
LOOK_SECONDS = 0.5
RENEW_SECONDS = 3600
POST_SECONDS = 10
AT_ONCE = 32


def signing_key() -> bytes:
    given = os.environ.get("CALLSHEET_WEBHOOK_SECRET", "").strip()
    secret = given or kept_secret(SECRET_FILE, _new_secret)
    encoded = secret.removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise UsageError(
            f"{'CALLSHEET_WEBHOOK_SECRET' if given else SECRET_FILE} must hold whsec_ and then "
            "base64. Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return key


def _new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


class Webhook:
    def __init__(self, service: Service, url: str) -> None:
        self._service, self._url = service, url
        self._key, self._proxy = signing_key(), proxy_for(urlsplit(url))

    @asynccontextmanager
    async def delivering(self) -> AsyncIterator[None]:
        await self._service.runner.store.want_deliveries()
        async with pool.new_session() as session:
            task = asyncio.create_task(self._keep_delivering(session))
            try:
                yield
            finally:
                task.cancel()
                await asyncio.wait([task])

    async def _keep_delivering(self, session: aiohttp.ClientSession) -> None:
        store, renewed = self._service.runner.store, time.monotonic()
        while True:
            due: list[Delivery] = []
            try:
                if time.monotonic() > renewed + RENEW_SECONDS:
                    await store.want_deliveries()
                    renewed = time.monotonic()
                due = await store.take_deliveries(AT_ONCE, POST_SECONDS + 2)
            except JournalError as error:
                log.error("The journal failed: %s", error)
            await asyncio.gather(*(self._deliver(session, delivery) for delivery in due))
            if len(due) < AT_ONCE:
                await asyncio.sleep(LOOK_SECONDS)

    async def _deliver(self, session: aiohttp.ClientSession, delivery: Delivery) -> None:
        store, again = self._service.runner.store, None
        try:
            steps = (await store.read(delivery.run))[: delivery.n + 1]
            if steps and (fault := await self._post(session, State(steps))):
                if time.time() < steps[-1].at + KEEP_SECONDS:
                    again = time.time() + delivery.pause
                fields = {"run": delivery.run, "why": fault, "attempts": delivery.attempts}
                log.warning(
                    "webhook failed" if again else "webhook given up", extra={"fields": fields}
                )
            await store.settle_delivery(delivery, again)
        except Exception:  # It comes due again, and must not stop the others.
            log.exception("A webhook for run %r was not delivered.", delivery.run)

    async def _post(self, session: aiohttp.ClientSession, state: State) -> str | None:
        """Post the event of the run's last step, and give what went wrong, if anything.

        The text never quotes the URL, which may hold a key.
        """
        step, now = state.steps[-1], str(int(time.time()))
        id = "msg_" + hashlib.sha256(encode([step.run, step.n, step.at])).hexdigest()[:32]
        body = encode_for_wire(self._event(state))
        signature = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            async with (
                asyncio.timeout(POST_SECONDS),
                session.post(
                    self._url, data=body, headers=headers, proxy=self._proxy, allow_redirects=False
                ) as response,
            ):
                return None if 200 <= response.status < 300 else f"status {response.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__

    def _event(self, state: State) -> Json:
        """The webhook's body.

        It leaves out a call's arguments, and also its `why`, which may quote them.
        """
        step, opened, service = state.steps[-1], state.opened, self._service
        step = unnested(step)
        unknown = state.find(step.call) if isinstance(step, Result) else None
        calls = [unknown.view()] if unknown else state.pending
        base = service.settings.public_url or service.own_url
        shown = ("id", "name", "held", "approver", "expires")
        return {
            "type": "unknown" if isinstance(step, Result) else "waiting",
            "timestamp": datetime.fromtimestamp(step.at, UTC).isoformat(),
            "data": {
                "id": state.id,
                "url": f"{base.rstrip('/')}/#/runs/{quote(state.id, safe='')}",
                "caller": opened.caller,
                "tenant": opened.tenant,
                "calls": [{key: getattr(call, key) for key in shown} for call in calls],
            },
        }
