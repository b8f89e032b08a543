"""The exceptions that vicinal raises."""


class VicinalError(Exception):
    """Base class of every error that vicinal raises on purpose."""


class InputError(VicinalError, ValueError):
    """An argument cannot be used. The message names it, the cause and the remedy."""
