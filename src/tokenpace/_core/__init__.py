"""A call's timeline and the figures that follow from it. No I/O, no clock, no OpenTelemetry."""
