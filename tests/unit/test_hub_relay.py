"""The relay to the Hugging Face Hub passes on only what reads, and no weights."""

import pytest

from oomless.rehearse.hub_relay import refusal


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/lab/small/resolve/main/config.json"),
        ("HEAD", "/lab/small/resolve/main/model.safetensors.index.json"),
        ("GET", "/lab/small/resolve/main/tokenizer.model"),
        ("GET", "/datasets/lab/tokens/resolve/main/train.bin"),
        ("POST", "/api/datasets/lab/tokens/paths-info/main"),
    ],
)
def test_reading_is_passed_on(method, path):
    assert refusal(method, path) is None


@pytest.mark.parametrize(
    ("method", "path", "word"),
    [
        ("HEAD", "/lab/small/resolve/main/model-00001-of-00004.safetensors", "weights"),
        ("GET", "/lab/small/resolve/main/unet/pytorch_model.bin?download=true", "weights"),
        ("POST", "/api/models/lab/small/commit/main", "uploads"),
        ("POST", "/api/repos/create", "uploads"),
        ("POST", "/api/models/lab/small/paths-info/../commit/main", "uploads"),
        ("PUT", "/lab/small.git/info/lfs/objects/1", "uploads"),
        ("DELETE", "/api/repos/delete", "uploads"),
    ],
)
def test_uploads_and_weights_are_refused(method, path, word):
    assert word in refusal(method, path)
