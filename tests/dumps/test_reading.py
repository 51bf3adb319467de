"""What a dump says by itself: its files, its loops' trips, XLA's picks and its padding."""

import json

import pytest

import symtile
from symtile.dumps.control import CallGraph, is_step
from symtile.dumps.folders import module_file, module_files
from symtile.dumps.padding import has_tiled_layouts, padded_arrays
from symtile.dumps.picks import xla_pick
from tests.dumps.modules import LOOPS, TPU, block_level, config, matmul


def test_a_folder_gives_each_modules_last_stage(tmp_path):
    files = {
        "module_0001.jit_f.before_optimizations.txt": 90,
        "module_0001.jit_f.sm_9.0a_gpu_after_optimizations.txt": 20,
        "module_0001.jit_f.sm_9.0a_gpu_after_optimizations-buffer-assignment.txt": 999,
        "module_0002.jit_f.cpu_after_optimizations.txt": 10,
        "1700000000.module_0003.jit_crashed.before_optimizations.txt": 30,
        "notes.hlo": 500,
    }
    for name, size in files.items():
        (tmp_path / name).write_text("x" * size)
    sizes = {name: files[path.name] for name, path in module_files(tmp_path).items()}
    assert list(sizes.items()) == [
        ("module_0003.jit_crashed", 30),
        ("module_0001.jit_f", 20),
        ("module_0002.jit_f", 10),
    ]
    for name, size in [(None, 30), ("jit_crashed", 30), ("2", 10), ("module_0001.jit_f", 20)]:
        assert files[module_file(tmp_path, name).name] == size
    for name, problem in [("jit_f", "2 modules named"), ("jit_g", "no modules named")]:
        with pytest.raises(symtile.ArgumentError, match=problem):
            module_file(tmp_path, name)


def test_steps_run_as_often_as_their_loops():
    calls = CallGraph(symtile.load_hlo(LOOPS).computation)
    runs = {x.name: str(count) for x, count in calls.instructions() if is_step(x)}
    assert runs == {
        **dict.fromkeys(["next", "first", "product", "second"], "12"),
        "less": "13",
        "rare": "1?",
    }


def test_loops_that_share_a_body_are_followed_in_linear_time():
    trips = config(known_trip_count={"n": "3"})
    text = "c { p = f32[] parameter(0) ROOT r = pred[] constant(true) }\n"
    text += "b0 { p = f32[] parameter(0) ROOT r = f32[] negate(p) }\n"
    for n in range(40):
        loop = f"condition=c, body=b{n}, {trips}"
        text += f"b{n + 1} {{ p = f32[] parameter(0)\n q = f32[] while(p), {loop}\n"
        text += f"ROOT r = f32[] while(q), {loop} }}\n"
    module = symtile.load_hlo(text)
    assert CallGraph(module.computation).runs[module.computations["b0"]] == (6**40, True)


GEMM = {"block_m": "64", "block_n": "32", "block_k": "16", "num_stages": "2", "num_warps": "8"}
OLD_GEMM = config(fusion_backend_config={"triton_gemm_config": GEMM})
QUOTED_GEMM = "backend_config=" + json.dumps(OLD_GEMM.partition("=")[2])
TRANSPOSED = "ROOT y = bf16[1024,2048] transpose(d), dimensions={1,0}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (matmul(block_level([128, 64], 4, 3), ", " + config(sizes=["32"])), ((128, 64, 32), 4, 3)),
        (matmul(block_level([128, 4096])), ((128, 1024, 512), 4, 1)),
        (matmul(OLD_GEMM), ((64, 32, 16), 8, 2)),
        (matmul(QUOTED_GEMM), ((64, 32, 16), 8, 2)),
        (matmul(OLD_GEMM, root=TRANSPOSED), ((32, 64, 16), 8, 2)),
        (matmul(OLD_GEMM, root="ROOT y = bf16[2048,8,128] reshape(d)"), None),
        (matmul(block_level([128])), None),
        (matmul(block_level([0, 8])), None),
        (matmul(config(fusion_backend_config={"block_level_fusion_config": [1]})), None),
        (matmul('backend_config="not JSON"'), None),
        (TPU, ((512, 10), None, None)),
        (TPU.replace('["8","1"]', '["4","1"]'), None),
    ],
)
def test_picks_in_each_of_xlas_forms(text, expected):
    (fusion,) = symtile.load_hlo(text).fusions.values()
    assert xla_pick(fusion.computation.root, fusion.analyze(reductions=True)) == expected


def test_padding_counts_each_buffer_once():
    entry = symtile.load_hlo(TPU).computation
    narrow, square = padded_arrays(entry)
    assert [x.name for x in narrow.instructions] == ["x", "e"]
    assert (narrow.unpadded_bytes, narrow.padded_bytes) == (4096 * 10 * 4, 4096 * 128 * 4)
    assert (narrow.lost_bytes, square.lost_bytes) == (2 * 4096 * 118 * 4, 0)
    assert narrow.padded_axes == [(1, 10, 128)]
    assert has_tiled_layouts(entry)
    assert not has_tiled_layouts(symtile.load_hlo(LOOPS).computation)


@pytest.mark.parametrize(
    ("array", "padded", "unpadded"),
    [
        # The first two are as XLA's out-of-memory messages give them.
        ("f32[4,128,128,9,18]{4,3,0,2,1:T(8,128)}", 512 * 2**20, 40.5 * 2**20),
        ("s32[29360128,10]{1,0:T(8,128)}", 14 * 2**30, 29360128 * 40),
        ("pred[8,128]{1,0:T(8,128)E(32)}", 4096, 1024),
        ("s4[8,128]{1,0:T(8,128)(8,1)E(4)}", 512, 512),
    ],
)
def test_padded_sizes(array, padded, unpadded):
    (found,) = padded_arrays(symtile.load_hlo(f"x = {array} parameter(0)").computation)
    assert (found.padded_bytes, found.unpadded_bytes) == (padded, unpadded)
