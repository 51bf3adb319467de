"""Reading a 32-layer Llama on the meta device, beside `torch.export` alone, which it includes."""

import time
from collections.abc import Callable

import torch
import transformers

from benchmarks.harness import Row, Target, main
from symtile import from_torch


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def llama_row(layers: int, turns: int) -> Row:
    config = transformers.LlamaConfig(num_hidden_layers=layers, use_cache=False)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).eval().bfloat16()
        tokens = torch.zeros(1, 2048, dtype=torch.long)
    calls = (lambda: from_torch(model, tokens), lambda: torch.export.export(model, (tokens,)))
    ours, theirs = map(min, zip(*(map(seconds_of, calls) for _ in range(turns)), strict=True))
    peers, target = {"torch.export": theirs}, Target("torch.export", 0.5)
    return Row("Reading torch models", f"Llama, {layers} layers", ours, peers, (target,))


def run(seed: int, quick: bool) -> list[Row]:
    llama_row(1, 1)  # torch imports much on its first export
    return [llama_row(4 if quick else 32, 2)]


if __name__ == "__main__":
    main(run)
