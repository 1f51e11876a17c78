"""The error that users are meant to read."""


class LobeError(Exception):
    """Bad input or a bad state. The message names the file, the cause and the remedy."""
