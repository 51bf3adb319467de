"""Turns a torch model into Triton kernels, runs them, and compares the result with the model's.

Without a GPU, set TRITON_INTERPRET=1 to run the kernels on Triton's interpreter.
"""

import runpy
from pathlib import Path

import torch
import triton
from torch import nn

import symtile

torch.manual_seed(0)
model = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128))
x = torch.randn(16, 128)

# Triton reads a kernel's source from its file, so the module cannot be run with exec.
partition = symtile.from_torch(model.eval(), x).partition("h100")
Path("mlp_kernels.py").write_text(partition.source("triton"), encoding="utf-8")
run = runpy.run_path("mlp_kernels.py")["run"]

(y,) = run(x if triton.knobs.runtime.interpret else x.cuda())
torch.testing.assert_close(y.cpu(), model(x))
print("wrote mlp_kernels.py, which matches the model")
