"""Asking models. A protocol is code, and a vendor is a row of data."""
