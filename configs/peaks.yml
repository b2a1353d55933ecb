# The peaks of one JAX device, by its device_kind: dense rates, without sparsity.
# To override or add devices, write a file of this form and name it with peaks_file=FILE or --peaks FILE.
# The keys of tflops are f32, bf16 (float16 too), int8, fp8 and fp4.

TPU v4:
  bandwidth_gb_per_s: 1230
  tflops: {bf16: 275, int8: 275}
  source: JAX, jax/_src/tpu_info.py; int8 from How To Scale Your Model, which gives 1200 GB/s
TPU v5 lite: &v5e
  bandwidth_gb_per_s: 819
  tflops: {bf16: 197, int8: 393}
  source: docs.cloud.google.com/tpu/docs/v5e
TPU v5e: *v5e
TPU v5: &v5p
  bandwidth_gb_per_s: 2765
  tflops: {bf16: 459, int8: 918, fp8: 459}
  source: docs.cloud.google.com/tpu/docs/v5p; JAX gives 2460 GB/s
TPU v5p: *v5p
TPU v6 lite: &v6e
  bandwidth_gb_per_s: 1638
  tflops: {bf16: 918, int8: 1840, fp8: 918}
  source: docs.cloud.google.com/tpu/docs/tpu7x; int8 from JAX, jax/_src/tpu_info.py
TPU v6e: *v6e
TPU7x:
  bandwidth_gb_per_s: 3690
  tflops: {bf16: 1153.5, fp8: 2307}
  source: docs.cloud.google.com/tpu/docs/tpu7x, halved, since a JAX device is one of a chip's two cores
NVIDIA A100-SXM4-40GB:
  bandwidth_gb_per_s: 1555
  tflops: {bf16: 312, int8: 624}
  source: LLM-Viewer, hardwares/hardware_params.py
NVIDIA A100-SXM4-80GB:
  bandwidth_gb_per_s: 2039
  tflops: {bf16: 312, int8: 624}
  source: NVIDIA's aiconfigurator, systems/
NVIDIA H100 80GB HBM3:
  bandwidth_gb_per_s: 3350
  tflops: {bf16: 989, int8: 1978, fp8: 1978}
  source: NVIDIA's aiconfigurator, systems/
NVIDIA H200:
  bandwidth_gb_per_s: 4800
  tflops: {bf16: 989, int8: 1978, fp8: 1978}
  source: NVIDIA's aiconfigurator, systems/
NVIDIA B200:
  bandwidth_gb_per_s: 7700
  tflops: {bf16: 2250, int8: 4500, fp8: 4500, fp4: 9000}
  source: NVIDIA's aiconfigurator, systems/; fp4 is taken as twice fp8. How To Scale Your Model gives 8000 GB/s
NVIDIA L4:
  bandwidth_gb_per_s: 300
  tflops: {bf16: 121, int8: 242, fp8: 242}
  source: NVIDIA's aiconfigurator, systems/
AMD Instinct MI300X:
  bandwidth_gb_per_s: 5300
  tflops: {bf16: 1307.4, int8: 2614.9, fp8: 2614.9}
  source: ROCm, docs/conceptual/gpu-arch/mi300.md
