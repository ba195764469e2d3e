"""Keeps the regular expressions that providers refuse out of the schemas that they are sent.

OpenAI answers 400 to lookaround, which Zod's emails and pydantic's decimals have, and to `\\p{L}`.
It does so for tools that are not strict, too (vercel/ai#16021, BerriAI/litellm#40485). The grammar
engines of local servers know no more. Such a pattern moves into the description, and values are
still checked against it when they arrive.
"""

import re
from functools import lru_cache

from callsheet.jsontext import Json
from callsheet.models.protocols.reshaping import describe
from callsheet.subschemas import rewrite

LONGEST = 2000
_ADVANCED = r"""(?x)
    \(\?(?!:)       # lookaround, named and atomic groups, and flags
    | \\[1-9kpPbBAZzG]  # backreferences, Unicode classes, and anchors other than ^ and $
    | [*+?}]\+          # possessive quantifiers
    | \[\[ | -- | && | ~~ | \|\|  # nested classes and set operations, on which engines disagree
    """
_ESCAPED_SIGN = r"\\\W"


def with_plain_patterns(schema: Json) -> Json:
    return rewrite(schema, _plain_node)


def _plain_node(node: Json) -> Json:
    if isinstance(pattern := node.get("pattern"), str) and not _is_plain(pattern):
        node = describe(node, {"pattern": node.pop("pattern")})
    if isinstance(by_key := node.get("patternProperties"), dict) and not all(
        map(_is_plain, by_key)
    ):
        node["additionalProperties"] = True  # The keys that matched must stay allowed.
        node = describe(node, {"patternProperties": node.pop("patternProperties")})
    return node


@lru_cache(maxsize=256)
def _is_plain(pattern: str) -> bool:
    if len(pattern) > LONGEST or re.search(_ADVANCED, re.sub(_ESCAPED_SIGN, "x", pattern)):
        return False
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError):
        return False
    return True
