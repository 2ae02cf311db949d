"""The endpoint captioner, against a scripted server. test_smolvlm.py has a real one."""

import base64
import io
import json
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from owd_core.data.records import Scene
from owd_core.errors import OwdError
from owd_core.pretrained import endpoint, weights
from owd_core.pretrained.endpoint import EndpointCaptioner
from owd_core.pretrained.prompting import CAPTION_REQUEST, PLACE_REQUEST

KEY = "sk-not-for-logs"
TRIAL = 224  # the width of the trial image; the tests tell photos apart by theirs


def photos(*widths):
    return [Image.new("RGB", (width, 40)) for width in widths]


def completion(text):
    return 200, json.dumps({"choices": [{"message": {"content": text}}]})


def capable(question, width):
    return completion(json.dumps({"scene": "lab", "caption": f"Photo {width}.", "objects": ["eppendorf tube"]}))


def scene(width):
    return Scene("lab", f"Photo {width}.", ("eppendorf tube",))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        image, text = body["messages"][0]["content"]
        width = Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].split(",")[1]))).width
        self.server.seen.append((self.path, body["model"], self.headers["Authorization"]))
        status, reply = self.server.answer(text["text"], width)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(reply.encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv(endpoint.KEY_VARIABLE, f"{KEY}\n")
    monkeypatch.setattr(endpoint, "RETRY", endpoint.RETRY.new(backoff_factor=0.01, backoff_jitter=0))
    with Server(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answer = [], capable
        server.reference = f"org/model@http://127.0.0.1:{server.server_port}/v1/"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_photos_are_sent_together_with_the_key_and_answered_in_order(server):
    together = threading.Barrier(endpoint.CONCURRENCY, timeout=20)

    def answer(question, width):
        if width != TRIAL:
            together.wait()
        return capable(question, width)

    server.answer, widths = answer, range(40, 72)
    assert EndpointCaptioner(server.reference, 5)(photos(*widths)) == [*map(scene, widths)]
    assert server.seen == [("/v1/chat/completions", "org/model", f"Bearer {KEY}")] * 33


def test_without_a_key_none_is_sent(server, monkeypatch):
    monkeypatch.delenv(endpoint.KEY_VARIABLE)
    assert EndpointCaptioner(server.reference, 5)(photos(40)) == [scene(40)]
    assert {authorization for *_, authorization in server.seen} == {None}


@pytest.mark.parametrize(("writes_json", "requests"), [(True, 1 + 2 + 2), (False, 1 + 4)])
def test_plain_questions_stand_in_for_json(server, writes_json, requests):
    def answer(question, width):
        if prose := {PLACE_REQUEST: "Park.", CAPTION_REQUEST: "A girl with a kite."}.get(question):
            return completion(prose)
        return capable(question, width) if writes_json and width != 41 else completion('{"scene": {"kind":')

    server.answer, plain = answer, Scene("park", "A girl with a kite.", ("person", "kite"))
    assert EndpointCaptioner(server.reference, 5)(photos(40, 41)) == [scene(40) if writes_json else plain, plain]
    assert len(server.seen) == requests


@pytest.mark.parametrize("refusal", [(400, "content filter"), completion(None)])
def test_a_refused_photo_costs_only_itself(server, refusal):
    server.answer = lambda question, width: refusal if width == 41 else capable(question, width)
    assert EndpointCaptioner(server.reference, 5)(photos(40, 41, 42)) == [scene(40), Scene(), scene(42)]


def test_a_busy_server_is_tried_again(server):
    troubles = [(429, ""), (503, ""), (500, "")]
    server.answer = lambda *request: troubles.pop() if troubles else capable(*request)
    assert EndpointCaptioner(server.reference, 5)(photos(40)) == [scene(40)]
    assert len(server.seen) == 3 + 2


@pytest.mark.parametrize(
    ("status", "message", "tries"),
    [
        (401, "answered 401. Set OWD_CAPTION_API_KEY", 1),
        (400, "answered 400.*takes images", 1),
        (404, "answered 404.*ends in /v1", 1),
        (307, "answered 307", 1),
        (503, "answered 503.*server's log", 6),
        (200, "no chat completion", 1),
    ],
)
def test_a_failure_names_the_remedy_and_never_the_key(server, status, message, tries):
    server.answer = lambda *_: (status, f"You sent {KEY}.")
    with pytest.raises(OwdError, match=message) as error:
        EndpointCaptioner(server.reference, 5)(photos(40, 41))
    assert "You sent ***." in str(error.value) and KEY not in str(error.value)
    assert len(server.seen) == tries


def test_a_silent_server_times_out(server, monkeypatch):
    monkeypatch.setattr(endpoint, "TIMEOUT", (5, 0.02))
    server.answer = lambda *request: time.sleep(1) or capable(*request)
    with pytest.raises(OwdError, match=r"did not answer.*timed out"):
        EndpointCaptioner(server.reference, 5)(photos(40))


def test_a_server_that_is_down_is_named(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        with pytest.raises(OwdError, match=f"{address} did not answer"):
            EndpointCaptioner(f"model@{address}", 5)(photos(40))


def test_a_key_that_cannot_be_a_header_is_refused_unquoted(server, monkeypatch):
    monkeypatch.setenv(endpoint.KEY_VARIABLE, f"{KEY}\nmore")
    with pytest.raises(OwdError, match="line break") as error:
        EndpointCaptioner(server.reference, 5)
    assert KEY not in str(error.value)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (f"model@https://me:{KEY}@host.invalid/v1", "OWD_CAPTION_API_KEY"),
        (f"https://{KEY}@host.invalid/v1", "OWD_CAPTION_API_KEY"),
        (f"model@https://host.invalid/v1?key={KEY}", "OWD_CAPTION_API_KEY"),
        ("https://host.invalid/v1", "names no model"),
    ],
)
def test_a_bad_reference_is_refused_before_it_is_stored(reference, message):
    with pytest.raises(OwdError, match=message) as error:
        weights.pin(reference)
    assert KEY not in str(error.value)


def test_an_endpoint_is_neither_pinned_nor_downloaded():
    reference = "@org/model:8b@https://host.invalid/v1"
    assert weights.pin(reference) == reference
    assert weights.split_endpoint(reference) == ("@org/model:8b", "https://host.invalid/v1")
    assert not any(map(weights.is_endpoint, ["org/model", "org/model@main", "/models/http@1"]))
    with pytest.raises(OwdError, match=r"Only caption\.model"):
        weights.resolve(reference)


def test_it_imports_no_torch():
    check = "import sys, owd_core.pretrained.endpoint; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
