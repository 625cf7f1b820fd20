"""Contrast and narrow viewports."""

import re

import pytest
from playwright.sync_api import expect

COMPUTE_BADGE_CONTRASTS = """async () => {
    const { createBadge } = await import("./static/dom.js");
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const toLinear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    function computeLuminance(color) {
        canvas.fillStyle = color;
        canvas.fillRect(0, 0, 1, 1);
        const bytes = [...canvas.getImageData(0, 0, 1, 1).data];
        const [red, green, blue] = bytes.map((byte) => toLinear(byte / 255));
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
    }
    const badges = Array.from({ length: 1000 }, (_, id) => document.body.appendChild(createBadge(id)));
    return badges.map((badge) => {
        const { color, backgroundColor } = getComputedStyle(badge);
        const luminances = [color, backgroundColor].map(computeLuminance);
        return (Math.max(...luminances) + 0.05) / (Math.min(...luminances) + 0.05);
    });
}"""


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_badges_have_sufficient_contrast(page, payments_api, color_scheme):
    page.emulate_media(color_scheme=color_scheme)
    page.goto(payments_api.url)
    assert min(page.evaluate(COMPUTE_BADGE_CONTRASTS)) >= 4.5


def test_narrow_dark_viewport_shows_data_age_and_has_no_horizontal_scroll(page, payments_api):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto(payments_api.url)
    expect(page.locator("#scatter .marker")).to_have_count(3)
    expect(page.locator("#tree .badge")).to_have_count(3)
    expect(page.get_by_text("5,000 events learned, as of")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 50
