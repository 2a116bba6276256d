"""A client of the Illustris web service. No message contains the API key or a redirect's URL."""

import ipaddress
import re
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from tqdm import tqdm
from urllib3.exceptions import HTTPError
from urllib3.util import Retry

from lensutils.errors import DownloadError, InputError

API_URL = "https://www.tng-project.org/api/"
API_KEY_VARIABLE = "ILLUSTRIS_API_KEY"
_RETRY_STATUSES = 429, 500, 502, 503, 504
_CONNECT_TIMEOUT_SECONDS = 20
_READ_TIMEOUT_SECONDS = 600  # the server builds a cutout before it responds
_MAX_ATTEMPTS = 4  # after an interrupted response or an expired redirect
_Result = TypeVar("_Result")


class _Session(requests.Session):
    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """On a redirect to another host, port or scheme, requests drops only `Authorization`."""
        if self.should_strip_auth(response.request.url, prepared_request.url):
            prepared_request.headers.pop("api-key", None)
        super().rebuild_auth(prepared_request, response)


class _RetryableError(Exception):
    """A failure that a new request to the API host may resolve."""


class IllustrisClient:
    """Makes authenticated requests, with retries. A failed request raises `DownloadError`.

    Parameters
    ----------
    api_key : the key of an account at tng-project.org.
    url : the API's base URL. It must use HTTPS, unless the host is a loopback address.
    backoff_seconds : retries wait for 0, 2, 4, 8 ... times this, in seconds.
    """

    def __init__(self, api_key: str, url: str = API_URL, backoff_seconds: float = 1.0) -> None:
        if not re.fullmatch(r"[!-~]+", api_key := api_key.strip()):
            raise InputError(f"Set {API_KEY_VARIABLE} to your API key from tng-project.org.")
        if not _is_secure_url(url):
            raise InputError("`url` must start with https://, so that the API key is encrypted.")
        self._url = url.rstrip("/")
        self._backoff_seconds = backoff_seconds
        self._session = _Session()
        self._session.headers.update({"api-key": api_key, "Accept-Encoding": "identity"})
        retry = Retry(
            6,
            backoff_factor=backoff_seconds,
            status_forcelist=_RETRY_STATUSES,
            raise_on_status=False,
        )
        for scheme in "http://", "https://":
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    def get_json(self, path: str) -> Any:
        """Request a JSON document.

        Parameters
        ----------
        path : relative to the base URL.

        Returns
        -------
        The decoded document.
        """
        return self._call_with_retries(path, lambda: self._send_request(path).json())

    def download_file(self, path: str, destination: Path) -> None:
        """Download a file, and resume a partial one if the server's version is unchanged.

        Parameters
        ----------
        path : relative to the base URL.
        destination : the file to write.
        """
        version_file = destination.with_name(f"{destination.name}.version")

        def attempt_download() -> None:
            is_partial = destination.exists() and version_file.exists()
            stored_bytes = destination.stat().st_size if is_partial else 0
            start = max(stored_bytes - 1, 0)  # a range that starts at the end is an error
            version = version_file.read_text() if stored_bytes else ""
            headers = {"Range": f"bytes={start}-", "If-Range": version} if version else {}
            with self._send_request(path, headers) as response, destination.open("ab") as file:
                if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                    start = 0
                file.truncate(start)
                last_modified = response.headers.get("Last-Modified", "")
                version_file.write_text(response.headers.get("ETag", last_modified))
                size = start + int(response.headers.get("Content-Length", 0))
                options = {"unit": "B", "unit_scale": True, "disable": None, "leave": False}
                with tqdm(initial=start, total=size or None, **options) as progress:
                    for chunk in response.iter_content(2**16):
                        progress.update(file.write(chunk))

        self._call_with_retries(path, attempt_download)
        version_file.unlink()

    def _call_with_retries(self, path: str, request: Callable[[], _Result]) -> _Result:
        """urllib3's `Retry` covers only the headers, and would request an expired URL again."""
        for attempt in range(_MAX_ATTEMPTS):
            time.sleep(self._backoff_seconds * (2**attempt - 1))
            try:
                return request()
            except _RetryableError as error:
                cause = str(error)
            except requests.JSONDecodeError:
                cause = "the response is not JSON"
                break
            except requests.RequestException:
                cause = "the response was interrupted"
        raise _make_error(path, cause)

    def _send_request(self, path: str, headers: dict[str, str] | None = None) -> requests.Response:
        url = f"{self._url}/{path}"
        timeout = _CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS
        try:
            response = self._session.get(url, headers=headers, stream=True, timeout=timeout)
        except (requests.RequestException, HTTPError, ValueError) as error:
            # The original exception is dropped, since it contains the URL.
            raise _make_error(path, f"no response ({type(error).__name__})") from None
        status = response.status_code
        if status in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            return response
        response.close()
        if status not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise _make_error(path, f"HTTP {status}")
        if "api-key" not in response.request.headers:
            raise _RetryableError(f"the data host returned HTTP {status}")
        raise DownloadError(f"The API key was rejected (HTTP {status}). Check {API_KEY_VARIABLE}.")


def _make_error(path: str, cause: str) -> DownloadError:
    resource = path.partition("?")[0]
    return DownloadError(f"Could not download {resource}: {cause}. Repeat the command to resume.")


def _is_secure_url(url: str) -> bool:
    """Return whether a request to `url` is encrypted, or stays on the loopback interface."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "https" or (parts.scheme, parts.hostname) == ("http", "localhost"):
            return True
        return parts.scheme == "http" and ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False
