"""`tool_choice` for a vendor that refuses or ignores it. The loop checks the outcome."""

from msgspec.structs import replace

from callsheet.messages import NO_TOOLS, Declarations, Request
from callsheet.models.vendors import Vendor


def instructed(request: Request, text: str) -> Request:
    return replace(request, instructions=f"{request.instructions}\n\n{text}".lstrip())


def with_choice_for(vendor: Vendor, request: Request) -> Request:
    """The nearest request that the vendor accepts."""
    choice, tools = request.tool_choice, request.tools
    if choice == "none":
        clash = request.output is not None and vendor.schema_output != "with tools"
        if "none" in vendor.choices and (vendor.binds_thinking or not clash):
            return request
        return replace(request, tools=NO_TOOLS, tool_choice="auto")
    if not tools.tools:
        return replace(request, tool_choice="auto")
    if choice == "auto" or (choice != "required" and "named" in vendor.choices):
        return request
    can_force = "required" in vendor.choices
    request = replace(request, tool_choice="required" if can_force else "auto")
    if vendor.binds_thinking:  # Other tools or instructions would void the model's thinking.
        return request
    if choice != "required" and choice in tools.by_name:
        if ("only", choice) not in tools.memo:
            tools.memo["only", choice] = Declarations.of([tools.by_name[choice]])
        request = replace(request, tools=tools.memo["only", choice])
    if can_force and not vendor.prose_first:
        return request
    wanted = "one of the tools" if choice == "required" else f"the tool {choice}"
    return instructed(request, f"You must call {wanted} now. Do not answer in text.")
