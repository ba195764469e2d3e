"""From functions and schemas to declarations, and from a model's text to checked arguments."""
