"""Errors that users can act on. The command line prints these without a traceback."""

import logging
import os
import warnings


class GwasprioError(Exception):
    """An error whose message names the cause and the remedy."""


class InputError(GwasprioError):
    """A file or a setting cannot be used."""


class FitError(GwasprioError):
    """The input is readable, but a method's model cannot be fitted to it."""


class LakeError(GwasprioError):
    """The lake is missing, too new, or cannot be read or written safely."""


class StaleResultError(LakeError):
    """A result does not follow from its inputs as they are now."""


class GwasprioWarning(UserWarning):
    """A result is usable, but rests on something that the user should check."""


def warn_caller(message: str) -> None:
    """Issue a `GwasprioWarning` that is attributed to the first caller outside this package."""
    package_directory = f"{os.path.dirname(__file__)}{os.sep}"  # noqa: PTH120
    warnings.warn(message, GwasprioWarning, skip_file_prefixes=(package_directory,))


def format_error(error: Exception) -> str:
    """Return a one-line message for `error`, and write its traceback to the debug log."""
    logging.getLogger(__package__).debug("Traceback of the failure:", exc_info=error)
    if isinstance(error, UnicodeEncodeError) and error.encoding != "utf-8":
        return f"{error.object!a} cannot be encoded as {error.encoding}. Set PYTHONUTF8=1 or use a UTF-8 locale."
    return str(error) if isinstance(error, GwasprioError) else f"{type(error).__name__}: {error}"
