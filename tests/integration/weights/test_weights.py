"""A job whose pretrained weights are not on disk rehearses as if they were."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import check, line_of

SCRIPT = Path(__file__).parent / "targets" / "pretrained.py"
CONFIG = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 8000,
    "tie_word_embeddings": True,
}


@pytest.fixture
def caches(tmp_path):
    return {"HF_HOME": str(tmp_path / "cache"), "TORCH_HOME": str(tmp_path / "cache")}


def placeholders(result):
    return [note for note in result.report["notes"] if "placeholders" in note]


def test_torchvision_timm_and_torch_hub_need_no_download(tmp_path, caches):
    result = check(SCRIPT, "vision", cwd=tmp_path, env=caches)
    assert result.status == 0, result
    assert "first layer 64 3 7 7" in result.output and "held 64" in result.output
    assert [note.split()[3].rpartition("/")[2] for note in placeholders(result)] == [
        "resnet18-f37072fd.pth",
        "resnet18.a1_in1k",
        "resnet34-333f7ec4.pth",
        "encoder.pth",
    ]
    assert not (tmp_path / "cache").exists()


def test_weights_whose_shapes_nothing_shows_are_a_gap(tmp_path, caches):
    result = check(SCRIPT, "unknown_shapes", cwd=tmp_path, env=caches)
    assert result.status == 3, result
    assert [(gap["code"], gap["line"]) for gap in result.report["gaps"]] == [
        ("unknown_weights", line_of(SCRIPT, "# unknown"))
    ]


def test_a_config_alone_gives_the_peak_of_the_whole_model(tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    for name in ("bare", "whole"):
        (tmp_path / name / "model").mkdir(parents=True)
    (tmp_path / "bare/model/config.json").write_text(json.dumps(CONFIG))
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(tmp_path / "bare/model")).save_pretrained(
        tmp_path / "whole/model"
    )
    bare, whole = (check(SCRIPT, "language_model", "model", cwd=tmp_path / name) for name in ("bare", "whole"))
    assert (bare.status, whole.status) == (0, 0), bare
    assert "loaded model torch.bfloat16 0" in bare.output
    assert bare.report["gpus"][0]["peak_allocated_bytes"] == whole.report["gpus"][0]["peak_allocated_bytes"]
    assert (len(placeholders(bare)), len(placeholders(whole))) == (1, 0)


class Hub(BaseHTTPRequestHandler):
    """Has one model, whose config lies behind a redirect."""

    def do_GET(self):
        self.server.asked.append(self.path)
        body = json.dumps(CONFIG).encode()
        if self.path == "/blobs/config":
            self.send_response(200)
        elif self.path.endswith("/config.json"):
            self.send_response(307)
            self.send_header("Location", "/blobs/config")
            self.send_header("X-Linked-Etag", '"config"')
            body = b""
        else:
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound")
            body = b""
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_name_on_the_hub_fetches_the_small_files_alone(tmp_path, caches):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.asked = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {**caches, "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
        result = check(SCRIPT, "language_model", "lab/small", cwd=tmp_path, env=env, options=["--allow-downloads"])
        hub.shutdown()
    assert result.status == 0, result
    assert "lab/small" in placeholders(result)[0]
    assert "/blobs/config" in hub.asked and not any(path.endswith((".safetensors", ".bin")) for path in hub.asked)
    assert not (tmp_path / "cache").exists()


def test_large_weights_keep_their_spread_though_few_are_drawn(tmp_path):
    result = check(SCRIPT, "drawn_at_random", cwd=tmp_path)
    spreads = [float(word) for word in result.output.partition("spread")[2].split()[:3]]
    assert spreads == pytest.approx([1, (3 * 777) ** -0.5, 0.001], rel=0.05), result
