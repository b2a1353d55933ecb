"""Recognises the annotations with which we, MaxText, vLLM, SGLang and ATOM mark a step."""

import re
from collections.abc import Sequence
from typing import cast

from decode_prof import names
from decode_prof.errors import InputError
from decode_prof.names import Phase
from decode_prof.trace.form import Marker

_PLAIN = re.compile(rf"({names.PREFILL}|{names.GENERATE}|{names.MIXED})( \d+)?")  # viewers add the step's number
_NOT_A_STEP = re.compile(r"(dummy_\w+(\[.*\])?|execute_dummy_batch|capture_graph_bs_\d+|warm_?up\b.*)", re.IGNORECASE)
_VLLM = re.compile(r"execute_(?:(\d{1,9})_)?context_(\d{1,9})\((\d{0,9}).*?\)_generation_(\d{1,9})\((\d{0,9}).*")
_SGLANG = re.compile(r"step\[([A-Z_]+)(.*)\]")
_ATOM = re.compile(r"(prefill|decode|eager_decode)\[(.*)\]")
_SGLANG_MODES: dict[str, Phase] = {
    "EXTEND": names.PREFILL,
    "SPLIT_PREFILL": names.PREFILL,
    "DECODE": names.GENERATE,
    "TARGET_VERIFY": names.GENERATE,
    "MIXED": names.MIXED,
}


class MarkerRules:
    """`extra` holds the user's own markers, as `PHASE=REGEX`. They are tried first."""

    def __init__(self, extra: Sequence[str] = ()) -> None:
        self._extra = {rule: _parse(rule) for rule in extra}
        self.unused = set(extra)

    def read(self, name: str) -> Marker | None:
        """What the name says of its step. The phase `other` stands for a warm-up or dummy step."""
        for rule, (phase, pattern) in self._extra.items():
            if pattern.fullmatch(name):
                self.unused.discard(rule)
                return Marker(phase, 0)
        if match := _PLAIN.fullmatch(name):
            return Marker(cast(Phase, match[1]), 0)
        if _NOT_A_STEP.fullmatch(name):
            return Marker(names.OTHER, 0)
        if match := _VLLM.fullmatch(name):
            total, prompts, prompt_tokens, decodes, decode_tokens = (int(number or 0) for number in match.groups())
            tokens = total or prompt_tokens + decode_tokens
            return Marker(_phase(prompts, decodes), 0, batch=prompts + decodes, tokens=tokens or None)
        if match := _SGLANG.fullmatch(name):
            fields = _fields(match[2])
            return Marker(
                _SGLANG_MODES.get(match[1], names.OTHER), 0, batch=fields.get("bs"), tokens=fields.get("toks")
            )
        if match := _ATOM.fullmatch(name):
            fields, prefill = _fields(match[2]), match[1] == "prefill"
            phase = _phase(prefill or fields.get("p", 0), not prefill or fields.get("d", 0))
            return Marker(phase, 0, batch=fields.get("bs"), tokens=fields.get("tok"), padded_batch=fields.get("bs/"))
        return None


def merge(markers: Sequence[Marker]) -> Marker:
    """The markers of one step, outermost first. Inner ones fill in details, or show it to be a dummy."""
    if any(marker.phase == names.OTHER for marker in markers):
        return Marker(names.OTHER, markers[0].start_ps)
    outermost, *inner = markers
    for marker in inner:
        outermost = Marker._make(other if own is None else own for own, other in zip(outermost, marker, strict=True))
    return outermost


def _parse(rule: str) -> tuple[Phase, re.Pattern[str]]:
    phase, _, pattern = rule.partition("=")
    if phase not in names.PHASES or not pattern:
        raise InputError(f"marker {rule!r} must be PHASE=REGEX, with a phase of {', '.join(names.PHASES)}.")
    try:
        return phase, re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"marker {rule!r}: {error}. Put a backslash before a bracket that is part of the name."
        ) from error


def _phase(prompts: int, decodes: int) -> Phase:
    if prompts:
        return names.MIXED if decodes else names.PREFILL
    return names.GENERATE if decodes else names.OTHER


def _fields(text: str) -> dict[str, int]:
    """Of `bs=3/4`, the real size is under `bs` and the padded one under `bs/`."""
    found = re.findall(r"(\w+)=(\d{1,18})(?:/(\d{1,18}))?", text)
    return {
        key: int(size) for name, *sizes in found for key, size in zip((name, f"{name}/"), sizes, strict=True) if size
    }
