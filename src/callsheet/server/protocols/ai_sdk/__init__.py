"""Vercel's UI message stream, which `useChat` reads."""
