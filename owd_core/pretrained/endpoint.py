"""A model behind an OpenAI-compatible chat endpoint, such as vLLM serves, as the captioner."""

import base64
import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests
from PIL.Image import Image
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from owd_core.errors import OwdError
from owd_core.pretrained import weights
from owd_core.pretrained.prompting import PromptedCaptioner

KEY_VARIABLE = "OWD_CAPTION_API_KEY"
CONCURRENCY = 16  # requests in flight; a server that takes one at a time must clear them within the time-out
TIMEOUT = (10, 300)  # seconds to connect, and to answer
RETRY = Retry(
    total=5,
    read=2,
    backoff_factor=1,  # waits of 0, 2, 4, 8 and 16 s, unless the server sends Retry-After
    backoff_jitter=1,
    retry_after_max=120,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    allowed_methods=("POST",),
    raise_on_status=False,
)
BAD_REQUEST = (400, 413, 422)
_CHECK_KEY = f"Set {KEY_VARIABLE} to a key that it accepts."
_CHECK_ADDRESS = "Check the model's name and the address in caption.model; the address usually ends in /v1."
_REMEDIES = {
    401: _CHECK_KEY,
    403: _CHECK_KEY,
    429: "Run again when its rate limit allows.",
    **dict.fromkeys(BAD_REQUEST, "Check that caption.model names a model that it serves, and one that takes images."),
    **dict.fromkeys(range(500, 600), "See the server's log, then run again."),
}


class EndpointCaptioner(PromptedCaptioner):
    def __init__(self, reference: str, max_names: int) -> None:
        super().__init__(max_names)
        self.model, self.address = weights.split_endpoint(reference)
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise OwdError(f"{KEY_VARIABLE} holds a line break or a character that is not ASCII. Set it again.")
        self._session = requests.Session()
        self._session.mount(self.address, HTTPAdapter(pool_maxsize=CONCURRENCY, max_retries=RETRY))
        self._session.auth = self._sign if self._key else None
        self._has_answered = False

    def ask(self, images: Sequence[Image], question: str, max_tokens: int) -> list[str]:
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            return list(pool.map(lambda image: self._read(self._post(image, question, max_tokens)), images))

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _post(self, image: Image, question: str, max_tokens: int) -> requests.Response:
        content = [{"type": "image_url", "image_url": {"url": _data_url(image)}}, {"type": "text", "text": question}]
        messages: Any = [{"role": "user", "content": content}]
        try:
            return self._session.post(
                f"{self.address}/chat/completions",
                json={"model": self.model, "messages": messages, "temperature": 0, "max_tokens": max_tokens},
                timeout=TIMEOUT,
                allow_redirects=False,  # photos go only where the user said
            )
        except requests.RequestException as error:
            raise self._error("did not answer", str(error), "Check the address, and that the server is up.") from None

    def _read(self, response: requests.Response) -> str:
        status = response.status_code
        if status in BAD_REQUEST and self._has_answered:
            return ""  # the requests are sound, so it objects to this photo alone, as a content filter does
        if status != 200:
            raise self._error(f"answered {status}", response.text, _REMEDIES.get(status, _CHECK_ADDRESS))
        try:
            answer = response.json()["choices"][0]["message"].get("content")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._error("sent no chat completion", response.text, _CHECK_ADDRESS) from None
        self._has_answered = True
        return answer if isinstance(answer, str) else ""

    def _error(self, problem: str, detail: str, remedy: str) -> OwdError:
        detail = detail.replace(self._key, "***") if self._key else detail  # some servers quote the key
        detail = " ".join(detail.split())[:400]
        return OwdError(f"The captioner {self.model} at {self.address} {problem}. {remedy} {detail}".rstrip())


def _data_url(image: Image) -> str:
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=90, comment=b"")  # Pillow would pass on the source file's comment
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
