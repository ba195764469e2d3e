"""The recorded exchanges cost what their provider says, or what genai-prices reads from them."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import genai_prices

from callsheet.errors import ModelError
from callsheet.models import prices
from callsheet.models.protocols import protocol_named
from callsheet.models.protocols.sse import EventSplitter

RECORDINGS = Path(__file__).parents[3] / "shared" / "recordings"
WHEN = datetime(2026, 8, 1, tzinfo=UTC)
# By a recording's vendor: our name for it, and genai-prices's.
VENDORS = {name: (name, name) for name in ("anthropic", "azure", "deepseek", "groq", "mistral")}
VENDORS |= {"openai": ("openai", "openai"), "google": ("gemini", "google"), "glm": ("glm", "zai")}
VENDORS |= {"vertex": ("vertex", "google"), "xai": ("xai", "x-ai")}
FLAVOURS = {"openai-chat": "chat", "openai-responses": "responses", "anthropic": "anthropic"}


def exchanges():
    """Each answered exchange, with our reader after it and its events as JSON."""
    for path in sorted(RECORDINGS.glob("*/*.json")):
        recording = json.loads(path.read_bytes())
        for exchange in (one for one in recording["exchanges"] if one["status"] == 200):
            reader, body = protocol_named(path.parent.name).reader(None), exchange["body"].encode()
            splitter, is_stream = EventSplitter(), "event-stream" in exchange["content_type"]
            events = [*splitter.feed(body), *splitter.finish()] if is_stream else [body]
            try:
                for event in events:
                    (reader.feed if is_stream else reader.whole)(event)
            except ModelError:
                pass  # A failed reply is billed too.
            yield (
                path,
                recording["vendor"],
                reader,
                [json.loads(e) for e in events if e[:1] == b"{"],
            )


def as_whole(events):
    """A stream's model and final counts, where a whole reply has them."""
    whole = {}
    for event in events:
        inner = event.get("response") or event.get("message") or event
        for name in ("model", "modelVersion", "usageMetadata"):
            whole |= {name: inner[name]} if isinstance(inner, dict) and inner.get(name) else {}
        if isinstance(inner, dict) and inner.get("usage"):
            whole["usage"] = whole.get("usage", {}) | inner["usage"]
    return whole


def theirs(protocol, provider, whole):
    for flavour in (FLAVOURS.get(protocol, "default"), "default"):
        try:
            usage = genai_prices.extract_usage(whole, provider_id=provider, api_flavor=flavour)
            return usage.calc_price(genai_request_timestamp=WHEN).total_price
        except (ValueError, LookupError):
            continue
    return None


def test_the_providers_own_figure_is_read():
    compared = 0
    for path, _, reader, events in exchanges():
        usage = as_whole(events).get("usage", {})
        if "cost_in_usd_ticks" in usage or "cost" in usage:
            ticks = Decimal(usage.get("cost_in_usd_ticks", 0)) / 10**10
            assert reader.cost() == Decimal(str(usage.get("cost", ticks))), path.name
            compared += 1
    assert compared >= 12


def test_the_catalogue_gives_what_it_reads_from_the_reply_itself():
    compared, differing = 0, []
    for path, vendor, reader, events in exchanges():
        whole = as_whole(events)
        if vendor not in VENDORS or reader.cost() is not None or not reader.usage().total_tokens:
            continue
        if (vendor, path.parent.name) == ("google", "openai-chat"):
            continue  # Its thinking is billed but only in `total_tokens`, which genai-prices skips.
        ours, provider = VENDORS[vendor]
        if (expected := theirs(path.parent.name, provider, whole)) is not None:
            name = re.sub("^models/", "", whole.get("model") or whole["modelVersion"])
            cost = prices.listed_cost(f"{ours}:{name}", reader.usage(), WHEN.timestamp())
            compared += 1
            differing += [(path.name, cost, expected)] if (cost or 0) != expected else []
    assert not differing and compared >= 90
