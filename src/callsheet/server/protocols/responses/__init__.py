"""OpenAI's Responses API, with the loop running on the server."""
