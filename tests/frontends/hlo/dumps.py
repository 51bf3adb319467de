"""HLO in the styles of XLA's GPU and TPU backends and of its tests, written for these tests."""

GPU = r"""
HloModule jit_step, is_scheduled=true, input_output_alias={ {0}: (0, {}, may-alias) },
  entry_computation_layout={(bf16[4,8]{1,0}, bf16[8,6]{1,0})->(f32[4]{0}, bf16[6,4]{1,0})},
  frontend_attributes={fingerprint_before_lhs="0a1b"}, num_partitions=1

%add.3 (a: f32[], b: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %b = f32[] parameter(1)
  ROOT %sum = f32[] add(f32[] %a, f32[] %b)
}

%inner (p: bf16[4,6]) -> f32[4,6] {
  %p = bf16[4,6]{1,0} parameter(0)
  ROOT %wide = f32[4,6]{1,0} convert(bf16[4,6]{1,0} %p)
}

%fused_reduce (param_0.1: bf16[4,6]) -> (f32[4], bf16[6,4]) {
  %param_0.1 = bf16[4,6]{1,0} parameter(0)
  %nested = f32[4,6]{1,0} fusion(%param_0.1), kind=kCustom, calls=%inner
  %zero = f32[] constant(0)
  %rows = f32[4]{0} reduce(%nested, %zero), dimensions={1}, to_apply=%add.3,
    metadata={op_name="jit(f)/sum[axes=(1,)] // {" source_file="/m\303\266del.py" source_line=12}
  %turned = bf16[6,4]{0,1} bitcast(%param_0.1)
  ROOT %both = (f32[4]{0}, bf16[6,4]{0,1}) tuple(%rows, %turned)
}

ENTRY %main.9 (x: bf16[4,8], w: bf16[8,6]) -> (f32[4], bf16[6,4]) {
  %x = bf16[4,8]{1,0} parameter(0), sharding={devices=[2,1]<=[2] last_tile_dims={replicated}}
  %w = bf16[8,6]{1,0} parameter(1), parameter_replication={false}
  %gemm = (bf16[4,6]{1,0}, s8[4096]{0}) custom-call(%x, %w), custom_call_target="__cublas$gemm",
    backend_config={"queue":"0","gemm":{"dims":{"lhs":["1"],"rhs":[]},"note":"a \"}\" b"}}
  %y = bf16[4,6]{1,0} get-tuple-element((bf16[4,6]{1,0}, s8[4096]{0}) %gemm), index=0
  %start = bf16[4,6]{1,0} all-reduce-start(%y), replica_groups=[1,2]<=[2,1]T(1,0), to_apply=%add.3
  %done = bf16[4,6]{1,0} all-reduce-done(%start), control-predecessors={%y}
  ROOT %input_reduce_fusion = (f32[4]{0}, bf16[6,4]{0,1}) fusion(%done), kind=kInput,
    calls=%fused_reduce, origin={({"a"}, {"b" {1}})}
}, execution_thread="main"
"""

TPU = """
HloModule jit_retile, is_scheduled=true

ENTRY %main (x: f32[16,256]) -> f32[1,2,8,128] {
  %x = f32[16,256]{1,0:T(8,128)} parameter(0)
  %copy-start = (f32[16,256]{1,0:T(8,128)S(1)}, f32[16,256]{1,0:T(8,128)}, u32[]{:S(2)})
    copy-start(%x), cross_program_prefetch_index=0
  %copy-done = f32[16,256]{1,0:T(8,128)S(1)} copy-done(%copy-start)
  %tiles = f32[2,2,8,128]{3,2,1,0:T(8,128)S(1)} bitcast(%copy-done)
  %early = u32[] get-tuple-element(%copy-start), index=2
  %unused = s4[8,128]{1,0:T(8,128)(8,1)E(4)} constant({...})
  %slice-start = ((f32[2,2,8,128]{3,2,1,0:T(8,128)}), f32[1,2,8,128]{3,2,1,0:T(8,128)}, s32[]{:T(128)})
    slice-start(%tiles), slice={[1:2], [0:2], [0:8], [0:128]}
  ROOT %slice-done = f32[1,2,8,128]{3,2,1,0:T(8,128)} slice-done(%slice-start)
}
"""  # noqa: E501

TERSE = """
// Types left out, operands nested, tuple elements by number, and a reducer written in place.
main {
  pair = (f32[2,3], /*index=1*/ f32[3]) parameter(0)
  total = f32[2] reduce(negate(pair#0), f32[] constant(1)), dimensions={1}, to_apply={
    a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b)
  }
  ROOT r = tuple(total, f32[3] %pair#1)
}
"""
