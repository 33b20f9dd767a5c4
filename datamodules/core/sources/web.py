"""HTTP requests that wait and try again, and that show the Hugging Face token to the Hub alone."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import urlsplit

import requests
from urllib3 import Retry
from urllib3.exceptions import HTTPError, InvalidHeader, MaxRetryError

from datamodules.core.console import say
from datamodules.core.errors import without_credentials

HUB = "https://huggingface.co"
STALL_SECONDS = 30.0
WAITS: tuple[float, ...] = (1, 2, 4, 8, 16, 32)
"""The seconds before each new try. They start over whenever a try gets further than all before it."""
LONGEST_WAIT = 900
"""A server that asks for a longer wait is passed over."""
_HEADERS = {"User-Agent": "datamodules", "Accept-Encoding": "identity"}
_hosts_that_answered: set[str] = set()

Result = TypeVar("Result")


class Failure(Exception):
    """An address does not give what was asked for. The message says why, and holds no credential."""


class PassingFailure(Failure):
    """One that a later try may not meet."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def mirror() -> str:
    """Empty if there is none."""
    return os.environ.get("DATAMODULES_MIRROR", "").rstrip("/")


def hub_endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")


def at_hub_endpoint(url: str) -> str:
    """An address on the Hub, moved to HF_ENDPOINT. Any other stays as it is."""
    if url.startswith(f"{HUB}/"):
        return hub_endpoint() + url.removeprefix(HUB)
    return url


def hub_token() -> str | None:
    """HF_TOKEN, or else the one that `hf auth login` has saved."""
    from huggingface_hub import get_token  # late, so that `cache` starts quickly

    return get_token()


def with_retries(url: str, attempt: Callable[[], Result], progress: Callable[[], int] = lambda: 0) -> Result:
    """Call `attempt` until it works, for as long as `progress` grows or `WAITS` last."""
    furthest = progress()
    waits = list(WAITS)
    while True:
        try:
            return attempt()
        except PassingFailure as failure:
            if progress() > furthest:
                furthest = progress()
                waits = list(WAITS)
                continue
            if failure.retry_after > LONGEST_WAIT:
                raise Failure(f"{failure}, and it asks to wait {failure.retry_after:,.0f} s") from None
            if not waits:
                raise
            seconds = max(waits.pop(0), failure.retry_after)
            say(f"{without_credentials(url)}: {failure}. Trying again in {seconds:.0f} s.")
            time.sleep(seconds)


@contextmanager
def get(url: str, headers: Mapping[str, str] | None = None) -> Iterator[requests.Response]:
    """One try. The body is streamed, and a cut while it is read is a `PassingFailure` too."""
    host = urlsplit(url).netloc
    try:
        with _send(url, _HEADERS | dict(headers or {})) as response:
            _hosts_that_answered.add(host)
            _require_success(url, response)
            yield response
    except (requests.RequestException, HTTPError) as error:
        cause = "no answer in time" if "timed out" in str(error) else "the connection failed or was cut"
        could_not_connect = bool(error.args) and isinstance(error.args[0], MaxRetryError)
        is_offline = could_not_connect and host not in _hosts_that_answered
        if isinstance(error, ValueError | requests.TooManyRedirects):
            raise Failure(f"it is not an address of a file ({type(error).__name__})") from None
        if is_offline:
            raise Failure(cause) from None
        raise PassingFailure(cause) from None


def _is_hub(url: str) -> bool:
    is_mirror = bool(mirror()) and mirror() != hub_endpoint() and url.startswith(f"{mirror()}/")
    return url.startswith(f"{hub_endpoint()}/") and not is_mirror


def _send(url: str, headers: dict[str, str]) -> requests.Response:
    token = hub_token() if _is_hub(url) else None

    def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
        """requests drops this header at a redirect to another host, port or scheme."""
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    if token:
        response = requests.get(url, headers=headers, auth=authorise, stream=True, timeout=STALL_SECONDS)
        if response.status_code != 401:
            return response
        response.close()  # an expired token must not keep a public file from its user
    return requests.get(url, headers=headers, stream=True, timeout=STALL_SECONDS)


def _require_success(url: str, response: requests.Response) -> None:
    status = response.status_code
    is_past_the_end = status == 416 and "Range" in response.request.headers
    if status in (200, 206) or is_past_the_end:
        return
    if status in (408, 429) or status >= 500:
        raise PassingFailure(f"HTTP {status}", _retry_after(response))
    if status in (401, 403) and _is_hub(url):
        raise Failure(f"HTTP {status}. {_how_to_get_access(url)}")
    raise Failure(f"HTTP {status}")


def _retry_after(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0


def _how_to_get_access(url: str) -> str:
    repository = url.partition("/resolve/")[0].partition("/tree/")[0].replace("/api/datasets/", "/datasets/")
    page = without_credentials(repository)
    if hub_token():
        return f"Your token has no access. Accept the terms at {page} with its account, or renew the token."
    return f"It needs an account. Accept the terms at {page}, then set HF_TOKEN or run `hf auth login`."
