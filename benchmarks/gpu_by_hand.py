"""A matmul and causal flash attention, written by hand, for emitted kernels to be compared with.

They get every advantage that an emitted kernel has: shapes are constants, and tiles divide them.
"""

import math

import torch
import triton
import triton.language as tl


@triton.jit
def matmul_kernel(
    a_ptr,
    b_ptr,
    out_ptr,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    down, across = M // BLOCK_M, N // BLOCK_N
    program = tl.program_id(0)
    m_tile, n_tile = tl.swizzle2d(program // across, program % across, down, across, 8)
    rows = m_tile * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = n_tile * BLOCK_N + tl.arange(0, BLOCK_N)
    depth = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + rows[:, None] * K + depth[None, :]
    b_ptrs = b_ptr + depth[:, None] * N + columns[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for _ in range(K // BLOCK_K):
        acc = tl.dot(tl.load(a_ptrs), tl.load(b_ptrs), acc)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K * N
    tl.store(out_ptr + rows[:, None] * N + columns[None, :], acc.to(out_ptr.dtype.element_ty))


def matmul(a, b, sizes, **options):
    """`a @ b`, in tiles of `sizes`: rows, columns and depth."""
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty((m, n), dtype=a.dtype, device=a.device)
    blocks = dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K"), sizes, strict=True))
    grid = (m // sizes[0] * (n // sizes[1]),)
    matmul_kernel[grid](a, b, out, M=m, N=n, K=k, **blocks, **options)
    return out


@triton.jit
def attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    TOKENS: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    """`SCALE` includes log2(e). Only the keys on the diagonal are masked, in a second loop."""
    stride: tl.constexpr = HEADS * WIDTH
    first = (TOKENS // BLOCK_Q - 1 - tl.program_id(0)) * BLOCK_Q
    head = tl.program_id(2) * TOKENS * stride + tl.program_id(1) * WIDTH
    queries, keys, features = (
        first + tl.arange(0, BLOCK_Q),
        tl.arange(0, BLOCK_K),
        tl.arange(0, WIDTH),
    )
    q = tl.load(q_ptr + head + queries[:, None] * stride + features[None, :])
    k_ptrs = k_ptr + head + keys[None, :] * stride + features[:, None]
    v_ptrs = v_ptr + head + keys[:, None] * stride + features[None, :]
    top = tl.full((BLOCK_Q,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_Q,), tl.float32)
    acc = tl.zeros((BLOCK_Q, WIDTH), tl.float32)
    for _ in range(0, first, BLOCK_K):
        top, total, acc = attend(tl.dot(q, tl.load(k_ptrs)), v_ptrs, top, total, acc, SCALE)
        k_ptrs += BLOCK_K * stride
        v_ptrs += BLOCK_K * stride
    for start in range(first, first + BLOCK_Q, BLOCK_K):
        is_seen = queries[:, None] >= start + keys[None, :]
        scores = tl.where(is_seen, tl.dot(q, tl.load(k_ptrs)), float("-inf"))
        top, total, acc = attend(scores, v_ptrs, top, total, acc, SCALE)
        k_ptrs += BLOCK_K * stride
        v_ptrs += BLOCK_K * stride
    out = (acc / total[:, None]).to(q.dtype)
    tl.store(out_ptr + head + queries[:, None] * stride + features[None, :], out)


@triton.jit
def attend(scores, v_ptrs, top, total, acc, SCALE: tl.constexpr):
    """One step of the online softmax, with one multiply-add and one exp2 for each score."""
    new_top = tl.maximum(top, tl.max(scores, 1) * SCALE)
    weights = tl.exp2(scores * SCALE - new_top[:, None])
    rescale = tl.exp2(top - new_top)
    v = tl.load(v_ptrs)
    acc = tl.dot(weights.to(v.dtype), v, acc * rescale[:, None])
    return new_top, total * rescale + tl.sum(weights, 1), acc


def attention(q, k, v, sizes, **options):
    """Causal attention on [batch, tokens, heads, width], in tiles of `sizes`: queries and keys."""
    batch, tokens, heads, width = q.shape
    out = torch.empty_like(q)
    shape = {"TOKENS": tokens, "HEADS": heads, "WIDTH": width}
    blocks = dict(zip(("BLOCK_Q", "BLOCK_K"), sizes, strict=True))
    scale = math.log2(math.e) / math.sqrt(width)
    grid = (tokens // sizes[0], heads, batch)
    attention_kernel[grid](q, k, v, out, SCALE=scale, **shape, **blocks, **options)
    return out
