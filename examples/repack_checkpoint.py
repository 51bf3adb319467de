"""Repacks the int4 weights of a safetensors checkpoint into tiles, and back.

    python examples/repack_checkpoint.py tile model.safetensors tiled.safetensors
    python examples/repack_checkpoint.py untile tiled.safetensors restored.safetensors

A weight of shape (N, K) is an int32 tensor `*.weight_packed` of shape (N, K / 8), with its first
element in the low bits, as compressed-tensors saves it. It becomes tiles of 16 along K by 64 along
N, in which N varies fastest. Axes before those two, such as one for experts, stay in front. The
weights are never unpacked, and other tensors pass through.
"""

import argparse
import json

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

import symtile

TILES = {"inner_tiles": (16, 64), "inner_dims_pos": (-1, -2)}
SHAPES = "untiled_shapes"
"""The entry of the metadata that remembers each weight's shape, since tiles may be padded."""


def tile(tensors, metadata):
    if SHAPES in metadata:
        raise ValueError("the checkpoint is already tiled")
    shapes = {}
    for name, words in tensors.items():
        if name.endswith("weight_packed"):
            if words.dtype != torch.int32 or words.ndim < 2:
                raise ValueError(f"{name} is {words.dtype}{list(words.shape)}, not int32 matrices")
            shapes[name] = *words.shape[:-1], 8 * words.shape[-1]
            tensors[name] = symtile.pack_packed(words, shapes[name], 4, **TILES).view(words.dtype)
    if not shapes:
        raise ValueError("no tensor's name ends in weight_packed")
    metadata[SHAPES] = json.dumps(shapes)


def untile(tensors, metadata):
    if SHAPES not in metadata:
        raise ValueError("the checkpoint is not tiled")
    for name, shape in json.loads(metadata.pop(SHAPES)).items():
        data = symtile.unpack_packed(tensors[name], shape, 4, **TILES)
        tensors[name] = data.view(tensors[name].dtype).reshape(*shape[:-1], -1)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["tile", "untile"])
    parser.add_argument("source")
    parser.add_argument("target")
    options = parser.parse_args(arguments)
    try:
        with safe_open(options.source, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            metadata = file.metadata() or {}
        (tile if options.action == "tile" else untile)(tensors, metadata)
        save_file(tensors, options.target, metadata)
    except (OSError, SafetensorError, ValueError) as error:
        parser.error(f"cannot {options.action} {options.source}: {error}")


if __name__ == "__main__":
    main()
