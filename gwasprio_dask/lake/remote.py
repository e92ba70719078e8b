"""The S3 and HTTP file systems: one retry loop for each request, errors that name their cause, no secrets in logs."""

import logging
from functools import partial
from typing import Any

from botocore.exceptions import ClientError
from fsspec.asyn import sync_wrapper
from fsspec.implementations import http
from s3fs import S3FileSystem
from s3fs.core import S3_RETRYABLE_ERRORS
from s3fs.errors import translate_boto_error

_TOKEN_PROBLEMS = {"ExpiredToken": "has expired", "TokenRefreshRequired": "has expired", "InvalidToken": "is invalid"}
_IO_THREAD_NAME = "fsspecIO"


class S3Client(S3FileSystem):  # type: ignore[misc]
    """s3fs with botocore as the only layer that retries a request.

    s3fs wraps botocore's retry loop in two of its own, which multiplies the attempts. Here its outer loop sees only
    a failure while the response body is read, which botocore does not retry.
    """

    async def _call_s3(self, method: str, *defaults: dict[str, Any], **parameters: Any) -> Any:
        await self.set_session()
        operation = getattr(await self.get_s3(parameters.get("Bucket")), method)
        try:
            return await operation(**self._get_s3_method_kwargs(operation, *defaults, **parameters))
        except ClientError as error:
            if method == "head_object" and get_error_code(error) == "400":
                # A response to HEAD has no body and thus no error code. The same GET raises an error that has one.
                response = await self._call_s3("get_object", *defaults, **parameters, Range="bytes=0-0")
                response["Body"].close()
            raise _translate_client_error(error) from error
        except S3_RETRYABLE_ERRORS as error:
            raise ConnectionError(str(error) or type(error).__name__) from error

    call_s3 = sync_wrapper(_call_s3)

    def _walk(self, path: str, maxdepth: int | None = None, **options: Any) -> Any:
        # By default a failed listing is omitted, so an outage would look like a glob pattern without matches.
        return super()._walk(path, maxdepth, **options | {"on_error": _raise_unless_missing})


class HttpClient(http.HTTPFileSystem):  # type: ignore[misc]
    """Applies fsspec's retry policy to whole-file downloads, which fsspec attempts only once."""

    async def _get_file(self, rpath: str, lpath: str, **options: Any) -> None:
        await http._with_retries(partial(super()._get_file, rpath, lpath, **options), self, "download")


def get_error_code(error: BaseException | None) -> str | None:
    """Return the S3 error code of `error`, or None if it is not an error response."""
    return error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else None


def _translate_client_error(error: ClientError) -> Exception:
    code = get_error_code(error)
    if code in _TOKEN_PROBLEMS:
        return PermissionError(f"the AWS session token {_TOKEN_PROBLEMS[code]} ({code}). Renew the credentials")
    translated: Exception = translate_boto_error(error)
    return ConnectionError(str(translated)) if isinstance(translated, S3_RETRYABLE_ERRORS) else translated


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _is_safe_aws_record(record: logging.LogRecord) -> bool:
    """Reject the DEBUG records of fsspec's requests, which quote signatures, session tokens and STS responses."""
    return record.levelno > logging.DEBUG or record.threadName != _IO_THREAD_NAME


def _install_log_filters() -> None:
    # Every record of this logger, at any level, quotes a whole URL or the request headers.
    http.logger.addFilter(lambda record: record.threadName != _IO_THREAD_NAME)
    # A logger's filter does not apply to its descendants, so each logger needs its own.
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("botocore", "aiobotocore"):
            logging.getLogger(name).addFilter(_is_safe_aws_record)


# Every process that makes a request imports this module first, so the filters apply on workers too.
_install_log_filters()
