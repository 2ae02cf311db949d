import math
import socket
import subprocess
import sys
import time

import pytest
import torch
import torch.nn.functional as F
from pymilvus import MilvusClient

from owd_core.errors import OwdError
from owd_core.memory.entries import Entries, context_term, make_keys, make_values
from owd_core.memory.retrieval import Shortlists, prototypes
from owd_core.memory.store import open_store, shortlisted


def test_a_key_weighs_phrase_scene_and_image(params):
    phrase, scene, image = torch.eye(3)
    key = make_keys(phrase, context_term(scene, image, params.memory), params.memory)
    assert key.tolist() == pytest.approx([x / math.sqrt(1.0901) for x in (1, 0.3, 0.01)])


def test_a_value_is_the_unit_mean_of_the_cells_in_the_box():
    grid = torch.tensor([[[3.0, 0.0], [0.0, 4.0], [99.0, 99.0]]])
    assert make_values(grid, torch.tensor([[0.0, 0, 2, 1]]))[0].tolist() == pytest.approx([0.6, 0.8])


def test_a_prototype_is_the_softmax_mix_of_its_neighbours():
    similarity = torch.tensor([[0.5 + 0.07 * math.log(4 / 3), 0.5, -math.inf], [-math.inf] * 3])
    found = prototypes(similarity, torch.tensor([[0, 1, 2]] * 2), torch.eye(3), 0.07)
    assert found.flatten().tolist() == pytest.approx([0.8, 0.6, 0, 0, 0, 0], abs=1e-5)


@pytest.fixture
def kitchen_and_street(params):
    """Class 0 looks one way in a kitchen and another in a street. Class 1 has one entry and class 2 none."""
    phrases, (kitchen, street) = torch.eye(5)[:3], 0.3 * torch.eye(5)[3:]
    keys = make_keys(phrases[[0, 0, 1]], torch.stack([kitchen, street, street]), params.memory)
    entries = Entries(keys.half(), torch.eye(3).half(), torch.tensor([0, 0, 1]), torch.tensor([10, 11, 11]))
    return Shortlists(entries, phrases, params.memory), kitchen, street


def test_the_scene_decides_which_entries_lead(kitchen_and_street):
    memory, kitchen, street = kitchen_and_street
    odds = math.exp(0.09 / 1.09 / 0.07)
    for scene, (near, far) in ((kitchen, (0, 1)), (street, (1, 0))):
        prototype = memory.recall(scene, 3)[0].cpu()
        assert prototype[near] / prototype[far] == pytest.approx(odds, rel=0.02)


def test_a_class_never_borrows_the_looks_of_another(kitchen_and_street):
    memory, kitchen, _ = kitchen_and_street
    assert memory.recall(kitchen, 3)[1:].tolist() == [[0, 0, 1], [0, 0, 0]]


def test_a_photo_never_retrieves_its_own_boxes(kitchen_and_street):
    memory, _, street = kitchen_and_street
    assert memory.recall(street, 3, exclude=11).tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0]]


def random_memory(params):
    torch.manual_seed(0)
    phrases, labels = F.normalize(torch.randn(2, 16), dim=1), (torch.arange(60) >= 55).long()
    keys = make_keys(phrases[labels], 0.3 * F.normalize(torch.randn(60, 16), dim=1), params.memory)
    return Entries(keys.half(), torch.randn(60, 4).half(), labels, torch.arange(60)), phrases


def test_milvus_shortlists_the_entries_nearest_to_each_name(params):
    entries, phrases = random_memory(params)
    nearest = (entries.keys[:55].float() @ phrases[0]).topk(8).indices.tolist()
    kept = shortlisted(entries, phrases, params.changed({"memory.shortlist": 8}).memory)
    assert kept.photos.tolist() == [*sorted(nearest), *range(55, 60)]


def test_a_server_gives_the_same_shortlists_and_is_left_with_no_index(params, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = ["server", "--host", "127.0.0.1", "--port", str(port), "--data-dir", str(tmp_path)]
    server = subprocess.Popen([sys.executable, "-m", "milvus_lite", *arguments])
    try:
        for _ in range(200):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        entries, phrases = random_memory(params)
        client = MilvusClient(f"http://127.0.0.1:{port}")
        for name in ("other", f"owd_1000_{'0' * 32}"):  # someone else's, and one that a kill left long ago
            client.create_collection(name, dimension=2)
        found = []
        for uri in (None, f"http://127.0.0.1:{port}"):
            with open_store(entries, uri) as store:
                found.append(store.shortlist(phrases, 8).tolist())
        assert found[0] == found[1]
        assert client.list_collections() == ["other"]
        with pytest.raises(OwdError, match=f"memory.uri {uri} failed"), open_store(entries, uri) as store:
            client.drop_collection(store.name)
            store.shortlist(phrases, 8)
        client.close()
    finally:
        server.kill()
        server.wait()
