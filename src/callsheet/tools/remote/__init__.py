"""What `mcp` and `openapi` share: their options, their credentials and the loop they connect on."""
