"""The hub's real client, against a hub on loopback whose main branch has moved on."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from orchestrator.pretrained import REVISIONS, pretrained_weights
from workloads.errors import CxrError
from workloads.learning.recipe import RECIPES, ModelSettings
from workloads.storage import Location

PINNED = REVISIONS["timm/resnet18.tv_in1k"]


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        commit = PINNED if PINNED in self.path else "f" * 40
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(commit.encode()).hexdigest())
        self.send_header("Content-Length", str(len(commit)))
        self.end_headers()
        return commit.encode()

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.status, endpoint = 200, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server
        server.shutdown()


def fetch(backbone, storage):
    model = ModelSettings(**RECIPES["default"]["model"] | {"backbone": backbone})
    return pretrained_weights(model, Location.of(storage)).read_bytes().decode()


def test_pinned_weights_come_from_their_revision_and_then_need_no_hub(hub, tmp_path):
    assert fetch("resnet18", tmp_path / "one") == PINNED
    assert fetch("resnet101", tmp_path / "one") == "f" * 40
    hub.status = 403
    assert fetch("resnet18", tmp_path / "another") == PINNED


@pytest.mark.parametrize(("status", "words"), [(403, "Forbidden"), (404, "Not Found"), (429, "Too Many Requests")])
def test_a_refused_download_gives_the_status_and_the_address(hub, tmp_path, status, words):
    hub.status = status
    with pytest.raises(CxrError, match=rf"\(HTTP {status} {words}\).*resolve/{PINNED}/model.safetensors"):
        fetch("resnet18", tmp_path)
