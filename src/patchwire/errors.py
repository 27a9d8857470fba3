"""Errors for users. Each message gives the cause and the fix."""


class PatchwireError(Exception):
    """A failure with a message for the user, and the command line's exit status for it."""

    exit_status = 1


class InputError(PatchwireError, ValueError):
    """A file, name or setting is missing or wrong."""

    exit_status = 2


class HardwareError(PatchwireError):
    """The hardware mismatches, does not fit, misses timing or does not respond."""


class VerificationError(HardwareError):
    """A bitstream does not implement its design."""


class ToolError(PatchwireError):
    """An external program is missing or has failed."""
