"""Bytes in, signals out: routes, framings and one module per wire format. No I/O."""
