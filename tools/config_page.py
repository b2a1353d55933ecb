"""Rewrites the tables of keys in docs/config.md from the comments in configs/base.yml.

python tools/config_page.py
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE, MARK = (
    ROOT / "docs/config.md",
    "<!-- From here on, tools/config_page.py writes this page from configs/base.yml. -->\n",
)


def page():
    text = PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK
    _, *parts = re.split(r"^# ---- (.*?) ----$", (ROOT / "configs/base.yml").read_text(encoding="utf-8"), flags=re.M)
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        heading, _, remark = title.replace(": ", ". ", title.startswith("Where")).partition(". ")
        text += (
            f"\n## {heading}\n\n"
            + f"{quoted(remark)}\n\n" * bool(remark)
            + "| Key | Default | Meaning |\n|---|---|---|\n"
        )
        for comment, lines in re.findall(r"((?:^#.*\n)+)((?:^\w.*\n)+)", body, flags=re.M):
            keys, defaults = zip(*(line.split(": ", 1) for line in lines.splitlines()), strict=True)
            defaults = defaults if len(set(defaults)) > 1 else defaults[:1]
            cells = [", ".join(f"`{each}`" for each in column) for column in (keys, defaults)]
            text += f"| {cells[0]} | {cells[1]} | {quoted(' '.join(line[2:] for line in comment.splitlines()))} |\n"
    return text


def quoted(text):
    return text.replace("<", "\\<")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
