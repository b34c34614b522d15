"""The styled output of `demo` and `bench`."""

import rich.console


class Console(rich.console.Console):
    def on_broken_pipe(self) -> None:
        """rich would exit at once with status 1, which from `bench` means a missed limit."""
        raise BrokenPipeError
