"""The `tokenpace` command. Nothing in the library imports it."""
