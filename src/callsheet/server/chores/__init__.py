"""The work that the service does by itself, between requests, for as long as it runs."""
