"""The error that users are meant to see."""


class UserError(Exception):
    """Bad input or set-up. The command prints the cause and the next step, with no traceback, and exits with 2."""

    def __init__(self, cause: str, next_step: str) -> None:
        super().__init__(f"{cause} {next_step}")
        self.cause = cause
        self.next_step = next_step
