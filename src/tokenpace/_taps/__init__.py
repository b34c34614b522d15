"""Where tokenpace touches the app: one module per patched library, and what they share."""
