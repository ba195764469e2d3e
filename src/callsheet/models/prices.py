"""What tokens cost in US dollars: by the provider's own figure, or by the genai-prices catalogue.

Importing the catalogue takes a third of a second, so it waits until somebody asks for a cost.
"""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from callsheet.limits import as_decimal
from callsheet.messages import Spent, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

MOST_BILLED = 10_000  # A provider's figure for one request that is above this is not dollars.

# The catalogue's name for each vendor. It has no DashScope, and a server of one's own has no list.
_PROVIDERS = {
    "anthropic": "anthropic",
    "azure": "azure",
    "bedrock": "aws",
    "deepseek": "deepseek",
    "gemini": "google",
    "glm": "zai",
    "glm-cn": "zhipuai",
    "groq": "groq",
    "kimi": "moonshotai",
    "kimi-cn": None,  # It has other prices than the international site, and in yuan.
    "mistral": "mistral",
    "openai": "openai",
    "openrouter": "openrouter",
    "vertex": "google",
    "xai": "x-ai",
}
_OPENAIS_OWN = r"gpt-\d|o\d|chatgpt"
HOSTED_ADVICE = (
    "A hosted tool in its extra= has a fee that is not known, so give "
    "Model(price=Price(input=..., output=..., hosted=...)), with the dollars for one use."
)
_loaded = False


def billed_by_provider(counts: object) -> Decimal | None:
    """The provider's own figure in a reply's `usage`, as OpenRouter, xAI and others give it."""
    if not isinstance(counts, dict) or not ("cost" in counts or "cost_in_usd_ticks" in counts):
        return None
    if (ticks := _amount(counts.get("cost_in_usd_ticks"), MOST_BILLED * 10**10)) is not None:
        return ticks / 10**10
    cost = _amount(counts.get("cost"), MOST_BILLED)
    if cost is not None and counts.get("is_byok"):  # Then `cost` is only OpenRouter's fee.
        details = counts.get("cost_details")
        upstream = details.get("upstream_inference_cost") if isinstance(details, dict) else None
        paid = _amount(upstream, MOST_BILLED)
        return None if paid is None else cost + paid
    return cost


def _amount(value: object, most: int) -> Decimal | None:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= most:
        return as_decimal(value)
    return None


def total(spending: Iterable[tuple[Spent, float]]) -> Decimal | None:
    """The cost of these attempts, each made at the given time. None if that of any is unknown."""
    dollars = Decimal(0)
    for spent, at in spending:
        if not spent.model:
            continue  # The calls came from outside, and no model was asked.
        cost = listed_cost(spent.model, spent.usage, at) if spent.cost is None else spent.cost
        if cost is None:
            return None
        dollars += cost
    return dollars


def listed_cost(model: str, usage: Usage, at: float) -> Decimal | None:
    """The cost by the catalogue, whose prices can depend on the time and the request's size."""
    if not usage.total_tokens or (entry := _entry(model)) is None:
        return None
    if (fees := listed_fees(model, usage, at)) is None:
        return None
    from genai_prices import Usage as Counts

    provider, listed = entry
    with suppress(ValueError):  # The server's counts contradict each other.
        counts = Counts(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cache_write_1h_tokens=usage.cache_write_1h_tokens,
        )
        moment = datetime.fromtimestamp(at, UTC)
        tokens = listed.calc_price(counts, provider, genai_request_timestamp=moment).total_price
        return tokens + fees
    return None


def listed_fees(model: str, usage: Usage, at: float) -> Decimal | None:
    """The fees of hosted tools. The catalogue's own sum would count an unlisted one as 0."""
    if not usage.hosted_uses:
        return Decimal(0)
    if usage.other_hosted_uses or (entry := _entry(model)) is None:
        return None
    listed, dollars = entry[1].get_prices(datetime.fromtimestamp(at, UTC)), Decimal(0)
    counts = {"web_searches": usage.web_searches, "storage_searches": usage.file_searches}
    for unit, uses in counts.items():
        if isinstance(for_a_thousand := getattr(listed, f"{unit}_kcount", None), Decimal):
            dollars += uses * for_a_thousand / 1000
        elif uses:
            return None
    return dollars


def may_be_listed(model: str) -> bool:
    """Whether the catalogue is installed and has the model's vendor. This imports nothing."""
    return _provider(model) is not None and _is_installed()


def is_listed(model: str) -> bool:
    return _entry(model) is not None


def advice(model: str) -> str:
    """How a model that has no price can get one."""
    own = "Model(price=Price(input=..., output=...)), in dollars for a million tokens"
    if _provider(model) and not _is_installed():
        return f'Install the catalogue with pip install ".[prices]", or give {own}.'
    return f"The catalogue of prices doesn't have it, so give {own}."


async def load_catalogue(models: Iterable[str]) -> None:
    """Import the catalogue off the event loop, if it may have one of these models."""
    global _loaded
    if not _loaded and (wanted := next(filter(may_be_listed, models), None)):
        await asyncio.to_thread(_entry, wanted)
        _loaded = True


@cache
def _is_installed() -> bool:
    from callsheet import extras

    return extras.lack("prices", "A cost") is None


@lru_cache(maxsize=256)
def _provider(model: str) -> str | None:
    vendor, _, name = model.partition(":")
    if vendor.startswith("openai-") and not re.match(_OPENAIS_OWN, name):
        return None  # These two vendors stand for any compatible server.
    return _PROVIDERS.get(vendor, _PROVIDERS.get(vendor.partition("-")[0]))


@lru_cache(maxsize=256)
def _entry(model: str) -> "tuple[Provider, ModelInfo] | None":
    if not may_be_listed(model):
        return None
    from genai_prices.data_snapshot import get_snapshot

    name = model.partition(":")[2]
    try:
        provider, listed = get_snapshot().find_provider_model(name, None, _provider(model), None)
    except LookupError:
        return None
    # The catalogue lists some models with no prices, which it would report as costing 0.
    has_prices = listed.get_prices(datetime.now(UTC)).input_mtok is not None
    return (provider, listed) if has_prices or name.endswith(":free") else None
