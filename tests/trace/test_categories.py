import pytest

from decode_prof.trace.categories import of_name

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
