from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Annotated, TypedDict

from typing_extensions import Doc

from callsheet import Registry, tool
from callsheet.tools.shape import Shape


def test_local_classes_may_refer_to_each_other():
    @dataclass
    class Sku:
        code: str

    class Line(TypedDict):
        sku: Sku

    @dataclass
    class Basket:
        lines: list[Line]

    @tool
    def order(basket: Basket): ...

    text = '{"lines": [{"sku": {"code": "a"}}]}'
    wanted = Basket([{"sku": Sku("a")}])
    assert order.check(f'{{"basket": {text}}}').value == {"basket": wanted}
    assert Shape.of(Basket).check(text).value == wanted


def test_a_class_is_found_in_the_closure_once_its_function_has_returned():
    def make():
        @dataclass
        class Sku:
            code: str

        def is_sku(sku: Sku):
            return isinstance(sku, Sku)

        return is_sku

    assert Registry([make()]).execute_sync("is_sku", '{"sku": {"code": "a"}}').result == "true"


def test_a_cached_method_is_still_a_method():
    class Shop:
        @tool
        @functools.cache  # noqa: B019
        def price(self, cents: int):
            return cents

    assert Registry([Shop().price]).execute_sync("price", '{"cents": 5}').result == "5"


def test_a_note_describes_an_optional_parameter_too():
    @tool
    def find(a: Annotated[int, Doc("A.")], b: Annotated[int, "B."] | None = None): ...

    assert [p["description"] for p in find.parameters["properties"].values()] == ["A.", "B."]
