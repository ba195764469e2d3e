"""The owner of a run. Two tenants may each have a caller `ann`, so an id alone is not enough.

Whatever is compared, stored, hashed or counted for each caller uses an `Owner`.
"""

from typing import NamedTuple


class Owner(NamedTuple):
    """A caller's id and tenant. The id is None for a run that was started with no caller."""

    id: str | None
    tenant: str | None = None

    @property
    def names(self) -> tuple[str | None, ...]:
        """What to put in a digest. With no tenant it is the id alone, as in stored digests."""
        return self if self.tenant else (self.id,)
