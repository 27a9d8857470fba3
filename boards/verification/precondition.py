"""The check that precedes any use of a bitstream."""

from patchwire.boards.build_directory import Build


def require_verified(build: Build) -> None:
    """Raise ``VerificationError`` for a wrong bitstream. One that is verified is only hashed."""
    if not build.is_verified:
        from .verify import verify_once  # Numba is slow to import

        verify_once(build)
