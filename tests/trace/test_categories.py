import pytest

import decode_prof
from decode_prof.trace.categories import of_name
from tests.built import Plane, kernel, save

KERNELS = {
    "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)": "collective",
    "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(...)": "collective",
    "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV": "matmul",
    "__cublas$lt$matmul": "matmul",
    "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm>(Params)": "matmul",
    "__cudnn$fmhaSoftmax": "attention",
    "__cudnn$convForward": "convolution",
    "void vllm::reshape_and_cache_flash_kernel<bf16>(...)": "indexing",
    "void vllm::rms_norm_kernel<c10::BFloat16, 8, 2>(...)": "norm",
    "void vllm::rotary_embedding_kernel<c10::BFloat16, true>(...)": "elementwise",
    "void Eigen::internal::EigenMetaKernel<Eigen::TensorConversionOp<float>>(...)": "elementwise",
    "void at::native::elementwise_kernel<at::native::direct_copy_kernel_cuda>(...)": "copy",
    "void finalizeKernel<Params<cutlass::bfloat16_t>>(...)": "other",
    "loop_convert_fusion": "elementwise",
    "MemcpyD2H": "copy",
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_names(name):
    assert of_name(name) == KERNELS[name]


HLO = """
HloModule jit_f
slicing {
  w = f32[8,8] parameter(0)
  i = s32[] parameter(1)
  j = s32[] add(i, i)
  ROOT row = f32[1,8] dynamic-slice(w, j, j), dynamic_slice_sizes={1,8}
}
scaling {
  v = f32[8,8] parameter(0)
  ROOT m = f32[8,8] multiply(v, v), metadata={op_name="jit(f)/up/dot_general"}
}
ENTRY main {
  x = f32[8,8] parameter(0)
  n = s32[] parameter(1)
  next = s32[] add(n, n)
  spelt = f32[8,8] fusion(x), kind=kLoop, calls=scaling
  ROOT sliced = f32[1,8] fusion(spelt, next), kind=kLoop, calls=slicing
}
"""


def test_a_fusion_goes_by_its_real_work(tmp_path):
    expected = {"sliced": "copy", "spelt": "matmul", "next": "elementwise"}
    device = Plane("/device:GPU:0", {"Stream #1": [kernel("k", 10 * i, 5, i, op) for i, op in enumerate(expected)]})
    profile = decode_prof.analyze(save(tmp_path / "t", Plane("/host:metadata", hlo={"jit_f(7)": HLO}), device))
    assert {op.op: op.category for op in profile.ops} == expected
