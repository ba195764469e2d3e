"""Chat Completions under /v1, with the loop running on the server."""
