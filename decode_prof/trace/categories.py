"""One set of op categories for all back ends: from the HLO where there is one, and otherwise from names."""

import functools
import re

from decode_prof.trace.form import Category, Instruction

# The first category that any part of an op has is the op's.
_OPCODES: dict[Category, str] = {
    "collective": "all-reduce all-gather all-to-all ragged-all-to-all reduce-scatter collective-permute "
    "collective-broadcast send recv",
    "matmul": "dot ragged-dot scaled-dot",
    "convolution": "convolution",
    "control": "while conditional call",
    "sort": "sort topk",
    "indexing": "gather scatter dynamic-update-slice",
    "reduce": "reduce reduce-window select-and-scatter",
    "elementwise": "",  # every opcode that is not listed
    "copy": "copy transpose reshape slice dynamic-slice concatenate pad reverse infeed outfeed",
    "memset": "broadcast",
    "other": "parameter constant tuple get-tuple-element bitcast fusion async custom-call",
}
_CATEGORY_OF = {opcode: category for category, opcodes in _OPCODES.items() for opcode in opcodes.split()}

# For kernels, custom calls and ops known only by name. The first match wins.
_NAMES: tuple[tuple[Category, str], ...] = (
    ("collective", r"[nr]ccl|all[-_]?(reduce|gather|to[-_]?all)|reduce[-_]?scatter|collective|^(send|recv)\b"),
    ("collective", r"cross_device_reduce|quickreduce"),
    ("memset", r"memset|fillbuffer|fillfunctor|memzero"),
    ("indexing", r"reshape_and_cache|concat_and_cache|kv_?cache_update|store_kv|kv_indices"),
    ("attention", r"attention|attn|fmha|flash_?(fwd|bwd)|sdpa|\brpa|paged|mla_|^_?fwd_(grouped_)?kernel|\bpa_"),
    ("convolution", r"conv(?!er|olution.*fusion)|[dw]grad|fprop|im2col|winograd"),
    ("matmul", r"gemm|gemv|matmul|cublas|cutlass(?!::)|^cijk_|nvjet|(\b|_)(dot|[bg]?mm)(\b|_)|convolution.*fusion"),
    ("matmul", r"splitk|wvsplit|marlin|fused_moe|fmoe"),
    ("norm", r"(rms|layer|batch|group)_?norm|rsqrt"),
    ("control", r"^(while|cond|conditional|call)\b"),
    ("sort", r"sort|top_?k"),
    ("indexing", r"gather|scatter|index|embedding(?<!rotary_embedding)|dynamic[-_]update[-_]slice"),
    ("copy", r"memcpy|copy|transpose|concat|^(async|slice|dynamic[-_]slice|pad|reshape|bitcast)\b"),
    ("reduce", r"reduc|softmax|argmax|scan|cumsum"),
    ("elementwise", r"elementwise|fusion|triton_poi|silu|gelu|act_and_mul|rotary|rope|quant|convert|eigenmeta"),
    ("elementwise", r"^(wrapped_|add|multiply|subtract|divide|select|compare|broadcast|iota)"),
)
_PRODUCT = re.compile(r"dot_general$|->\w*/mul$")
VAGUE = ("other", "elementwise")


def of_instruction(instruction: Instruction) -> Category:
    if instruction.opcode == "async-done" and not instruction.body and instruction.operands:
        instruction = instruction.operands[0]
    parts, wide = instruction.parts(), instruction.shape.elements > 1
    opcodes = {part.opcode for part in parts}
    if "custom-call" in opcodes:
        return next(of_name(f"{part.target} {part.name}") for part in parts if part.opcode == "custom-call")
    found = set(map(_of_opcode, opcodes))
    # Scalar work, such as finding a slice's offset, says nothing about the fusion around it.
    if wide and not any(part.shape.elements != 1 and _of_opcode(part.opcode) == "elementwise" for part in parts):
        found.discard("elementwise")
    category: Category = next((category for category in _OPCODES if category in found), "other")
    if category != "collective" and any(
        part.opcode == "multiply" and _PRODUCT.search(part.name_stack) for part in parts
    ):
        return "matmul"  # a matrix-vector product, spelt out as multiplications and sums
    return "norm" if category in ("reduce", "elementwise") and "rsqrt" in opcodes else category


@functools.lru_cache(maxsize=512)
def _of_opcode(opcode: str) -> Category:
    return _CATEGORY_OF.get(re.sub(r"-(start|update|done)$", "", opcode), "elementwise")


@functools.lru_cache(maxsize=4096)
def of_name(name: str) -> Category:
    """A C++ kernel's template arguments mention all sorts of things, so they count only if its own name says little."""
    name = name.lower().replace("(anonymous namespace)", "")
    category = _first_match(re.split(r"[<(]", name, maxsplit=1)[0])
    return _first_match(name) if category in VAGUE else category


def _first_match(name: str) -> Category:
    return next((category for category, pattern in _NAMES if re.search(pattern, name)), "other")
