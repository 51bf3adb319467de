"""The example that repacks a checkpoint gives the tiles that it describes, and takes them back."""

import pytest

torch = pytest.importorskip("torch")
files = pytest.importorskip("safetensors.torch")

from examples.repack_checkpoint import main


def test_a_checkpoint_is_tiled_and_restored(tmp_path):
    torch.manual_seed(0)
    weights = torch.randint(16, (100, 40))
    words = (weights.reshape(100, 5, 8) << 4 * torch.arange(8)).sum(-1).int()
    tensors = {"up.weight_packed": words, "up.weight_scale": torch.randn(100, 1).bfloat16()}
    tensors["experts.weight_packed"] = torch.stack([words, -words])
    model, tiled, restored = (str(tmp_path / name) for name in ("model", "tiled", "restored"))
    files.save_file(tensors, model)

    main(["tile", model, tiled])
    padded = torch.nn.functional.pad(weights, (0, 8, 0, 28))
    wanted = padded.reshape(2, 64, 3, 16).permute(0, 2, 3, 1).reshape(-1, 8)
    found = files.load_file(tiled)["up.weight_packed"]
    assert torch.equal(found[:, None] >> 4 * torch.arange(8) & 15, wanted)

    main(["untile", tiled, restored])
    torch.testing.assert_close(files.load_file(restored), tensors, rtol=0, atol=0)
    with pytest.raises(SystemExit):
        main(["untile", model, restored])


@pytest.mark.parametrize("name", ["up.weight_packed", "up.weight"])
def test_a_checkpoint_without_words_of_int32_is_refused(tmp_path, name):
    files.save_file({name: torch.zeros(64, 8, dtype=torch.uint8)}, tmp_path / "model")
    with pytest.raises(SystemExit):
        main(["tile", str(tmp_path / "model"), str(tmp_path / "tiled")])
