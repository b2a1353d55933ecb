"""Reads one YAML config file with its `base_config` parents, and finds the packaged ones."""

import logging
import re
from pathlib import Path

import yaml

from decode_prof.config import maxtext
from decode_prof.config.values import typed
from decode_prof.errors import InputError

_FREE_TEXTS = ("prompt", "autoregressive_decode_assert")
MAX_BYTES = 16 << 20  # room for prompts of millions of tokens
_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
PACKAGED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_log = logging.getLogger(__name__)


def find(name: str | Path, beside: Path = Path()) -> Path:
    """The named config: beside the file that names it, or else among the packaged ones."""
    wanted = Path(name).expanduser()
    for path in (beside / wanted, PACKAGED / wanted, PACKAGED.parent / wanted, PACKAGED / f"{wanted}.yml"):
        if path.is_file():
            return path
    raise InputError(
        f"config file {beside / wanted} does not exist. Name the packaged base.yml instead, or start a file with the "
        f"line `model_name: llama-tiny` and the keys to change. {PACKAGED / 'base.yml'} lists them all."
    )


def read(path: Path, children: tuple[Path, ...] = ()) -> dict[str, object]:
    """The file's keys over those of its parents, each checked and typed."""
    inherited: dict[str, object] = {}
    own: dict[str, object] = {}
    for key, (value, where) in _entries(path).items():
        if key != "base_config":
            own[key] = typed(key, value, where)
        elif value:
            parent = find(str(value), path.parent)
            lineage = (*children, path.resolve())
            if parent.resolve() in lineage:
                raise InputError(f"{where}: base_config leads in a circle, back to {parent}.")
            inherited = read(parent, lineage)
    return inherited | own


def nested(path: Path) -> dict[str, tuple[object, str]]:
    """The entries of a file whose values are maps, which may hold maps, each with its line."""
    return _entries(path, 2)


def _entries(path: Path, depth: int = 1) -> dict[str, tuple[object, str]]:
    root = _compose(path)
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold lines of the form `key: value`, with a space after the colon.")
    entries: dict[str, tuple[object, str]] = {}
    for key_node, node in root.value:
        where = f"{path}, line {key_node.start_mark.line + 1}"
        key = str(_scalar(key_node, where))
        if key in entries:
            raise InputError(f"{where}: {key} is set twice (first at {entries[key][1]}). Keep one.")
        if key in _FREE_TEXTS:
            _check_unquoted(key, node, where)
        entries[key] = None if maxtext.IGNORED.fullmatch(key) else _value(node, where, depth), where
    return entries


def _check_unquoted(key: str, node: yaml.Node, where: str) -> None:
    """YAML takes some ordinary text for a comment, a tag, an anchor or a list, and would quietly drop or change it."""
    source = str(node.start_mark.buffer)
    written, after = source[node.start_mark.pointer : node.end_mark.pointer], source[node.end_mark.pointer :][:256]
    if isinstance(node, yaml.ScalarNode) and node.style:
        return
    if re.match(r"[&!]|\[[^,'\"]+\]$", written) or (written and re.match(r"[ \t]+#[^\s#]", after)):
        raise InputError(f"{where}: YAML would change this {key} at a #, &, ! or [. Put quotes around the text.")
    if written and after.startswith(" #"):  # may well be a comment, as it nearly always is after two spaces
        _log.warning("%s: this %s ends at the #, which starts a comment. To keep the rest, quote the text.", where, key)


def _compose(path: Path) -> yaml.Node | None:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, so it is not a config.")
        node: yaml.Node | None = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{path}{line}: {error.problem}. Use spaces, not tabs, and put quotes around text with : or # in it."
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}.") from error
    return node


def _value(node: yaml.Node, where: str, depth: int) -> object:
    if isinstance(node, yaml.SequenceNode) and depth:
        return [_scalar(item, where) for item in node.value]
    if isinstance(node, yaml.MappingNode) and depth:
        return {_scalar(name, where): _value(item, where, depth - 1) for name, item in node.value}
    return _scalar(node, where)


def _scalar(node: yaml.Node, where: str) -> str | None:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{where}: config keys are flat. Put quotes around text with : or brackets in it.")
    return None if node.tag.endswith(":null") else str(node.value)
