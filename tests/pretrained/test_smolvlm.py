"""SmolVLM with its real weights, which cannot write the JSON: in this process, and behind `transformers serve`."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

from owd_core.pretrained import runtime, weights
from owd_core.pretrained.endpoint import EndpointCaptioner
from owd_core.pretrained.vlm import VlmCaptioner

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
MAX_NAMES = 3


@pytest.fixture
def in_process():
    return VlmCaptioner(SMOLVLM, runtime.best_precision(), MAX_NAMES)


@pytest.fixture
def served(tmp_path):
    """Serves a copy that does not cut images into tiles, which would take ten times as long."""
    for file in weights.files(SMOLVLM):
        (tmp_path / file.name).symlink_to(file)
    settings = tmp_path / "preprocessor_config.json"
    untiled = json.loads(settings.read_bytes()) | {"do_image_splitting": False}
    settings.unlink()
    settings.write_text(json.dumps(untiled))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    command = [Path(sys.executable).with_name("transformers"), "serve", tmp_path, "--host", address[0]]
    command += ["--port", str(address[1]), "--dtype", str(runtime.dtype(runtime.best_precision())).split(".")[1]]
    with subprocess.Popen(
        command, env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    ) as server:
        try:
            wait_for(server, address)
            yield EndpointCaptioner(f"{tmp_path}@http://127.0.0.1:{address[1]}/v1", MAX_NAMES)
        finally:
            server.terminate()


def wait_for(server, address):
    deadline = time.monotonic() + 300
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(address) == 0:
                return
        time.sleep(0.2)
    pytest.fail("transformers serve did not start")


@pytest.mark.parametrize("where", ["in_process", "served"])
def test_it_describes_a_cat(where, request):
    [scene] = request.getfixturevalue(where)([Image.fromarray(data.chelsea())])
    assert "cat" in scene.names and "cat" in scene.caption.lower()
    assert 1 <= len(scene.label.split()) <= 3
