"""The arithmetic of products and fused attention, in HLO's own forms and in those of the vendors' libraries."""

import math
import re
from typing import Any

from decode_prof.trace import categories
from decode_prof.trace.form import Instruction, Product

OPCODES = ("dot", "scaled-dot", "ragged-dot", "convolution", "custom-call")
_GEMM = re.compile(r"__cublas\$(gemm|lt\$matmul).*|__onednn\$matmul")
_CONVOLUTION = re.compile(r"__cudnn\$conv(Forward|BiasActivationForward|ForwardGraph)")
_CUDNN_ATTENTION = re.compile(r"__cudnn\$fmha(?!.*Backward).*")
_CONTRACTED = re.compile(rb'"lhs_contracting_dimensions":\s*\[([^]]*)\]')
_SCORES = re.compile(rb'"intermediate_tensor_shape":\s*\{.*?"dimensions":\s*\[([^]]*)\]', re.DOTALL)
_MASK = re.compile(rb'"mask_type":\s*"(\w+)"')


def describe(instruction: Instruction, proto: Any, config: bytes) -> Product | None:
    """None for a custom call that we do not know."""
    try:
        return _custom(instruction, proto, config) if instruction.target else _native(instruction, proto)
    except IndexError:  # its attributes do not fit its shapes
        return Product(None)


def _native(instruction: Instruction, proto: Any) -> Product:
    if instruction.opcode == "convolution":
        return _convolution(instruction, proto)
    if instruction.opcode != "ragged-dot":
        return _dot(instruction, proto.dot.contracted)
    if not proto.ragged.groups:
        return Product(None)
    experts = instruction.operands[1].shape.dims[proto.ragged.groups[0]]
    return _dot(instruction, proto.ragged.dot.contracted)._replace(experts=experts)


def _custom(instruction: Instruction, proto: Any, config: bytes) -> Product | None:
    target = instruction.target
    if _GEMM.fullmatch(target):
        if contracted := _CONTRACTED.search(config):
            return _dot(instruction, _numbers(contracted[1]))
        return Product(None)
    if _CONVOLUTION.fullmatch(target):
        return _convolution(instruction, proto)
    if _CUDNN_ATTENTION.fullmatch(target) and (scores := _SCORES.search(config)):
        dims, mask = _numbers(scores[1]), match[1] if (match := _MASK.search(config)) else b""
        queries, keys = dims[-2], dims[-1]
        return Product(_attention_flops(instruction, keys), keys, queries, b"CAUSAL" in mask, b"PADDING" in mask)
    if target == "tpu_custom_call" and categories.of_name(instruction.name) == "attention":
        return _pallas_attention(instruction)
    return None


def _numbers(text: bytes) -> list[int]:
    return [int(number) for number in re.findall(rb"\d{1,18}", text)]


def _outputs(instruction: Instruction) -> int:
    """A library call returns its scratch space after its result."""
    return (instruction.shape.parts or (instruction.shape,))[0].elements


def _dot(instruction: Instruction, contracted: list[int]) -> Product:
    dims = instruction.operands[0].shape.dims
    return Product(2 * _outputs(instruction) * math.prod(dims[axis] for axis in contracted))


def _convolution(instruction: Instruction, proto: Any) -> Product:
    """A TPU writes a product's batch axes as windows over padding or dilation, where most taps meet no input."""
    inputs, kernel = (operand.shape.dims for operand in instruction.operands[:2])
    taps = math.prod(
        min(-(-window.size // max(window.base_dilation, 1)), inputs[axis])
        for window, axis in zip(proto.window.axes, proto.convolution.input_axes, strict=False)
    )
    return Product(2 * _outputs(instruction) * kernel[proto.convolution.kernel_inputs] * taps)


def _attention_flops(instruction: Instruction, keys: int) -> int:
    return 4 * _outputs(instruction) * keys


def _pallas_attention(instruction: Instruction) -> Product | None:
    """Only the dense form, with q, k and v as [..., slots, head_dim]. What a paged kernel reads is in its data."""
    arrays = [operand.shape.dims for operand in instruction.operands if len(operand.shape.dims) > 2]
    if len(arrays) != 3 or arrays[1] != arrays[2] or arrays[0][:-2] != arrays[1][:-2]:
        return None
    keys = arrays[1][-2]
    return Product(_attention_flops(instruction, keys), keys, causal=True, follows_cache=True)
