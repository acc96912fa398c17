"""The error that is the user's to fix."""


class UserError(ValueError):
    """Bad input or options. The message is one line, and names the cause and the remedy."""
