import re

import pytest

import decode_prof
from tests.built import Plane, save, tpu_op

HOSTILE = '</script><img src=x onerror="window.hacked=1"><!--'


def opened(page, path):
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.goto(path.as_uri())
    return faults


def test_a_run_can_be_explored(page, default_run):
    faults = opened(page, default_run[0] / "report.html")
    text = page.inner_text("main")
    assert all(part in text for part in ("Time to first token", "Floor of a generate step", "layer_* (all 4)"))
    assert (page.locator("#steps circle").count(), page.locator("#steps .traced").count()) == (64, 5)
    assert page.locator("#roofline circle").count() >= 5
    page.click("text=Every layer")
    for name in ("layer_2", "mlp", "down"):
        page.click(f"#tree button:text-is('{name}')")
    assert "kernel f32[512,1536]" in page.inner_text("#tree")
    page.click("#tree button:text-is('layer_2')")
    assert "mlp" not in page.inner_text("#tree")
    page.fill("input", "LAYER_1/mlp matmul")
    assert sorted(page.locator("#ops td:nth-child(2)").all_inner_texts()) == ["layer_1/mlp/down", "layer_1/mlp/up"]
    page.click("button:text-is('prefill')")
    assert "Where a prefill step went" in page.inner_text("main")
    assert not faults


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_from_the_page(page, default_run, scheme):
    page.emulate_media(color_scheme=scheme)
    opened(page, default_run[0] / "report.html")
    styles = """[getComputedStyle(document.body).backgroundColor,
        ...['h1', '.quiet'].map(selector => getComputedStyle(document.querySelector(selector)).color)]"""
    background, *texts = (sum(map(int, re.findall(r"\d+", colour))) / 3 for colour in page.evaluate(styles))
    assert (background > 128) == (scheme == "light")
    assert all(abs(text - background) > 130 for text in texts)


def test_names_stay_text_and_only_a_page_of_rows_is_drawn(page, tmp_path):
    ops = [tpu_op(HOSTILE, 0, 5000, scope="<b>m"), *(tpu_op(f"op{n}", 5000 + n, 1, scope="m") for n in range(3000))]
    trace = save(tmp_path / "t", Plane("/device:TPU:0", {"XLA Ops": ops}, {"device_type_string": HOSTILE}))
    decode_prof.analyze(trace, tmp_path)
    faults = opened(page, tmp_path / "report.html")
    assert (page.inner_text("#ops td"), page.inner_text("h1")) == (HOSTILE, f"Trace of {HOSTILE}")
    page.click("#tree button:text-is('m')")
    page.click("#tree button:has-text('Show more')")
    assert (page.locator("#ops tr").count(), page.locator("#tree span:has-text('op')").count()) == (100, 200)
    page.fill("input", "op2999")
    assert page.inner_text("#matches").startswith("1 ops")
    assert (page.evaluate("window.hacked"), page.locator("img").count(), faults) == (None, 0, [])
