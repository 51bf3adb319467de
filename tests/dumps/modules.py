"""Compiled modules in the styles of XLA's backends, written for these tests."""

import json


def config(**entries):
    return f"backend_config={json.dumps(entries, separators=(',', ':'))}"


def block_level(sizes, warps=4, stages=1):
    tiles = [{"sizes": list(map(str, sizes))}]
    settings = {"num_warps": str(warps), "output_tiles": tiles, "num_stages": stages}
    return config(fusion_backend_config={"block_level_fusion_config": settings})


def matmul(pick, step="", root="ROOT y = bf16[2048,1024] copy(d)"):
    """A module of one fusion, with `pick` on the fusion and `step` on its dot."""
    result = root.split()[3]
    return f"""
    body {{
      a = bf16[2048,512] parameter(0)
      b = bf16[512,1024] parameter(1)
      d = bf16[2048,1024] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}{step}
      {root}
    }}
    ENTRY main {{
      x = bf16[2048,512] parameter(0)
      w = bf16[512,1024] parameter(1)
      ROOT gemm = {result} fusion(x, w), kind=kCustom, calls=body, {pick}
    }}"""


def _tanh(name):
    return f"{name} {{\n p = f32[512,1024] parameter(0)\n ROOT t = f32[512,1024] tanh(p)\n}}"


_STATE = "(s32[], f32[512,1024], f32[1024,1024])"
_GEMM = config(
    gemm_backend_config={
        "dot_dimension_numbers": {"lhs_contracting_dimensions": ["1"], "lhs_batch_dimensions": []}
    }
)

# A loop of 12 trips with two equal fusions and a library call, and then a branch.
LOOPS = f"""
HloModule jit_loops, is_scheduled=true
{_tanh("tanh_a")}
{_tanh("tanh_b")}
{_tanh("tanh_c")}
step {{
  state = {_STATE} parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = f32[512,1024] get-tuple-element(state), index=1
  w = f32[1024,1024] get-tuple-element(state), index=2
  one = s32[] constant(1)
  next = s32[] add(i, one)
  first = f32[512,1024] fusion(x), kind=kCustom, calls=tanh_a, {block_level([2, 1024])}
  product = (f32[512,1024], s8[33554432]) custom-call(first, w),
    custom_call_target="__cublas$gemm", {_GEMM}
  y = f32[512,1024] get-tuple-element(product), index=0
  second = f32[512,1024] fusion(y), kind=kCustom, calls=tanh_b, {block_level([2, 1024])}
  ROOT new = {_STATE} tuple(next, second, w)
}}
goes_on {{
  state = {_STATE} parameter(0)
  i = s32[] get-tuple-element(state), index=0
  limit = s32[] constant(12)
  ROOT less = pred[] compare(i, limit), direction=LT
}}
squash {{
  x = f32[512,1024] parameter(0)
  ROOT rare = f32[512,1024] fusion(x), kind=kLoop, calls=tanh_c
}}
keep {{
  ROOT x = f32[512,1024] parameter(0)
}}
ENTRY main {{
  x = f32[512,1024] parameter(0)
  w = f32[1024,1024] parameter(1)
  flag = pred[] parameter(2)
  zero = s32[] constant(0)
  start = {_STATE} tuple(zero, x, w)
  loop = {_STATE} while(start), condition=goes_on, body=step,
    {config(known_trip_count={"n": "12"})}
  y = f32[512,1024] get-tuple-element(loop), index=1
  ROOT choice = f32[512,1024] conditional(flag, y, y), true_computation=squash,
    false_computation=keep
}}"""

_WINDOW = config(
    window_config={"output_window_bounds": ["64", "1"], "iteration_bounds": ["8", "1"]}
)
TPU = f"""
HloModule jit_narrow, is_scheduled=true
body {{
  p = f32[4096,10]{{1,0:T(8,128)}} parameter(0)
  ROOT e = f32[4096,10]{{1,0:T(8,128)}} exponential(p)
}}
ENTRY main {{
  x = f32[4096,10]{{1,0:T(8,128)}} parameter(0)
  w = bf16[256,256]{{1,0:T(8,128)(2,1)}} parameter(1)
  e = f32[4096,10]{{1,0:T(8,128)}} fusion(x), kind=kLoop, calls=body, {_WINDOW}
  view = f32[512,8,10]{{2,1,0:T(8,128)}} bitcast(e)
  ROOT both = (f32[512,8,10]{{2,1,0:T(8,128)}}, bf16[256,256]{{1,0:T(8,128)(2,1)}}) tuple(view, w)
}}"""
