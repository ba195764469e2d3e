"""What a provider's error means: its kind, and whether asking again can help.

Status codes alone don't say. A bad key can be a 400, an empty account a 429, and a context
overflow is known only by its words.
"""

import json
import re

from callsheet.errors import FailureKind, ModelError

MESSAGE_CHARS = 2000
_PASSING = (408, 409, 498)  # 498 is Groq's status for a lack of capacity.


class NoToolSupport(ModelError):
    """The model or its server can't take tools at all."""


class BadCall(ModelError):
    """The server checked the model's call itself and refused it: the model's mistake."""


_AUTH = (
    r"(invalid|incorrect|missing|expired)[ _-](x-)?api[ _-]?key|api[ _]key[ _](not valid|invalid"
    r"|expired)|authentication[ _](error|fail)|unauthenticated|permission_(error|denied)"
)
_BILLING = (
    r"insufficient[ _](quota|balance|credits|funds)|spend(ing)?[ _]limit|credit[ _]balance"
    r"|usage_limit_exceeded|exceeded_current_quota|billing_(error|hard_limit|not_active)|余额不足|欠费"
    r"|arrearage|bill_?overdue|commodity_?not_?purchased|free_?tier_?only"  # DashScope
)
# GLM answers 429 for an account that is empty, locked, or past its plan's limit for the day.
_CLOSED_ACCOUNT_CODES = r"\b(111[0-3]|1121|1304|130[89]|131[013])\b"
_CONTEXT = (
    r"context[ _](length|window|size|limit)|(prompt|input)( is| token length)? too long"
    r"|too many (input )?tokens|^1261\b|maximum (model|allowed input) length"
    r"|maximum (prompt length|number of tokens)|exceeded model token limit|range of input length"
    r"|reduce the length of|request_too_large|prompt exceeds max|prompt 超长|上下文长度"
    r"|no user query found in messages"  # Ollama has cut the question off to make room.
)
_BLOCKED_CODES = (
    r"(bio|cyber)_policy|policy_?violation|content_?filter(?!_error)|moderation_blocked|refusal"
    r"|data_?inspection_?failed|ip_?infringement|(faq_?rule|custom_?role)_?blocked"  # DashScope
    r"|\b1301\b"  # GLM
)
_BLOCKED_WORDS = (
    r"content[ _](filter|policy|management policy|exists risk)|data_?inspection_?failed|敏感内容"
    r"|(unsafe or sensitive|inappropriate|prohibited)[ _]content|violates usage guidelines"
    r"|(input|prompt|content|request) (was|has been) flagged|considered high risk"
    r"|blocked by (a )?guardrail|request blocked: "  # Mistral and OpenRouter
    # OpenAI's code for this is invalid_prompt, but OpenRouter uses that for any bad request.
    r"|invalid prompt: .*(usage polic|safety)"
)
_NO_TOOLS = (
    r"(not|n't) support (tool|function)(s\b|[ _-](call|use))|requires? --(jinja|enable-auto-tool)"
    r"|no endpoints found that support tool use|不支持(工具|函数)调用"
    r"|unsupported parameter: .tools\b"
    r"|(?<!parallel )\b(tools|tool[ _](use|calls?|calling)|function[ _]call(s|ing)?)\W? (is |are )?"
    r"(not |un)(supported|enabled)(?! with (?!this model)| when| in think)"
)
# An error inside a reply has no status, so its code must say that the request itself is at fault.
_MISTAKE_CODES = (
    r"invalid_?(request|argument|prompt|parameter|value|json_schema)|not_found|unsupported"
    r"|failed_precondition|data_residency_mismatch|image|\b121[0-5]\b"
)


def fault(
    status: int | None, message: str, *, code: str = "", retry_after: float | None = None
) -> ModelError:
    """Classify an error. `status` is None or 200 for one that came inside a reply.

    `code` is whatever the provider has by way of codes and types, joined by spaces.
    """
    message = _one_line(message) or "no reason given"
    code = code[:MESSAGE_CHARS].lower()
    words = f"{code} {message.lower()}"
    status = None if status == 200 else status
    error, retryable = ModelError, False
    kind: FailureKind = "provider"
    # DashScope's error for too many tokens a minute reads like one for an empty account. Only the
    # link in it differs.
    unpaid = status == 402 or (re.search(_BILLING, words) and "#token-limit" not in words)
    if re.search(_BLOCKED_CODES, code):
        kind = "refused"
    elif unpaid or re.search(_CLOSED_ACCOUNT_CODES, code):
        pass
    elif status == 429 or (status is None and "rate_limit" in code):
        retryable = True  # This comes before the rest, since rate limits speak of tokens and keys.
    elif "tool_use_failed" in words:
        error, kind, retryable = BadCall, "output", True
    elif re.search(r"json_validate_failed|output_parse_failed", code):  # Groq checks answers too.
        kind, retryable = "output", True
    elif re.search(_BLOCKED_WORDS, words):
        kind = "refused"
    elif status in (401, 403) or re.search(_AUTH, words):
        kind = "auth"
    elif status == 413 or re.search(_CONTEXT, words):
        kind = "context"
    elif re.search(_NO_TOOLS, words):
        error = NoToolSupport
    elif status is None:
        retryable = not re.search(_MISTAKE_CODES, code)
    else:
        retryable = status in _PASSING or (status >= 500 and status != 501)
    said = f"The provider answered {status}" if status else "The provider reported an error"
    return error(
        f"{said}: {message}", kind, retryable=retryable, status=status, retry_after=retry_after
    )


def broken(what: str) -> ModelError:
    """A reply that was lost or garbled on the way, so the next one may be whole."""
    return ModelError(_one_line(what), retryable=True)


def retold(error: ModelError, message: str) -> ModelError:
    """The same error in other words."""
    facts = {name: getattr(error, name) for name in ("retryable", "status", "retry_after")}
    return type(error)(message, error.kind, **facts)


def _one_line(text: str) -> str:
    """A provider's words without control characters, which would act in logs and terminals."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text[:MESSAGE_CHARS]).strip()


def read_error(status: int | None, body: bytes) -> ModelError:
    """An error in any of the shapes that compatible servers give it."""
    text = body.decode(errors="replace")
    try:
        error = json.loads(text)
    except (ValueError, RecursionError):
        return fault(status, re.sub(r"<[^<>]*>", " ", text[:10_000]))  # A gateway's own page.
    if isinstance(error, list) and error:  # Gemini's compatible endpoint
        error = error[0]
    if isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    if not isinstance(error, dict):
        return fault(status, text)
    said = [error.get(key) for key in ("error", "message", "detail", "msg")]
    codes = [error.get(key) for key in ("status_code", "code", "type", "status")]
    if isinstance(metadata := error.get("metadata"), dict):  # OpenRouter
        said.append(metadata.get("raw"))
        codes += [metadata.get("error_type"), metadata.get("provider_code")]
        codes.append("flagged_input" in metadata and "moderation_blocked")
    if isinstance(inner := error.get("innererror") or error.get("inner_error"), dict):  # Azure
        codes.append(inner.get("code"))
    if status in (None, 200):
        status = next((int(str(c)) for c in codes if re.fullmatch(r"[45]\d\d", str(c))), None)
    message = " ".join(str(part) for part in said if part) or text
    return fault(status, message, code=" ".join(str(code) for code in codes if code))
