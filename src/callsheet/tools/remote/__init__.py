"""What `mcp` and `openapi` share: their options and their credentials."""
