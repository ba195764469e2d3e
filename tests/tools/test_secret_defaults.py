"""A default that is a credential reaches the function, and not the model."""

from pydantic import BaseModel, Field

from callsheet import Registry


class Login(BaseModel):
    user: str = "ann"
    password: str = "SECRET"


async def test_a_secret_default_is_not_declared():
    def report(
        login: Login,
        api_key: str = "SECRET",
        bot_token: str = Field("SECRET"),
        database: str = "postgresql://ann:SECRET@db/shop",
        headers: dict[str, str] = {"Authorization": "SECRET"},  # noqa: B006
        key: str = "name",
        max_token: int = 5,
    ) -> str:
        return f"{login.password} {api_key} {bot_token}"

    registry = Registry([report])
    declared = str(registry.declarations())
    assert "SECRET" not in declared
    assert all(f"'default': {shown!r}" in declared for shown in ("ann", "name", 5))
    assert (await registry.execute("report", '{"login": {}}')).result == "SECRET SECRET SECRET"
