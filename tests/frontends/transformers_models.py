"""Compares small models of the transformers library with torch: whole, partitioned and as Triton.

Run `python -m tests.frontends.transformers_models SEED [NAME ...]`. The weights are random, so
nothing is downloaded. Even seeds partition for an H100, and odd ones for a GPU that cuts far more.
"""

import sys

import torch
import transformers
from torch.utils._pytree import tree_leaves

from symtile import from_torch
from tests.partition.runs import TINY_GPU, assert_matches
from tests.program.checks import assert_close

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = {**SMALL, "intermediate_size": 48}
TEXT = {"vocab_size": 100, "bos_token_id": 0, "eos_token_id": 0, "use_cache": False}
MODELS = {
    "gpt2": ("GPT2LMHeadModel", SMALL | TEXT | {"n_positions": 32}),
    "llama": ("LlamaForCausalLM", ENCODER | TEXT | {"num_key_value_heads": 2}),
    "bert": ("BertModel", ENCODER | TEXT),
    "vit": ("ViTModel", ENCODER | {"image_size": 32, "patch_size": 8}),
    "resnet": ("ResNetModel", {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}),
}


def check(name, seed):
    torch.manual_seed(seed)
    kind, settings = getattr(transformers, MODELS[name][0]), MODELS[name][1]
    model = kind(kind.config_class(**settings)).eval()
    for parameter in model.parameters():  # or else biases would be zeros, and gains ones
        parameter.data += torch.randn_like(parameter) / 10
    x, named = torch.randn(2, 3, 32, 32), {}
    if "vocab_size" in settings:
        x = torch.randint(100, (2, 12))
        if seed % 2:
            named["attention_mask"] = (torch.arange(12) < torch.tensor([[12], [7]])).long()
    expected = [y.detach().numpy() for y in tree_leaves(model(x, **named))]
    program, args = from_torch(model, x, **named), [y.numpy() for y in (x, *named.values())]
    for actual, wanted in zip(program.run(*args), expected, strict=True):
        assert_close(actual, wanted, 2e-4)
    partition = program.partition(TINY_GPU if seed % 2 else "h100")
    assert_matches(partition, args, expected, ["numpy", "triton"])
    return partition


if __name__ == "__main__":
    for name in sys.argv[2:] or MODELS:
        print(name, "matches:", repr(check(name, int(sys.argv[1]))), flush=True)
