"""The protocols that the service speaks.

Those of chat clients each have a decoder (`request.py`), which makes the `Inquiry` for
`exchange.begin`, and an encoder (`reply.py`), to which `story.py` tells the run. The files here
beside the folders are what those protocols share, except `mcp.py`, which is a protocol itself.
"""
