"""The four wire protocols. `base` says what one is; each writes requests and reads replies."""
