class UsageError(Exception):
    """Bad input. `main` prints the message as one line and exits with status 2."""
