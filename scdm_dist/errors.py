"""Errors that users are meant to read. The command line prints them without a traceback."""


class InputError(ValueError):
    """The data, a setting or a request cannot be used. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Work on valid input could not be finished."""
