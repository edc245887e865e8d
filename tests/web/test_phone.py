"""The pages on a narrow screen, with a finger."""

import pytest
from browsing import PAGES, expect_layer, open_page
from records import made_profile

# Each cell with a figure that an edge of its table, or the name column, cuts through.
CUT = """view => {
  const [name, edge] = [view.querySelector("td").getBoundingClientRect(), view.getBoundingClientRect()];
  return [...view.querySelectorAll("td:not(.text)")].filter((cell) => {
    const text = document.createRange();
    text.selectNodeContents(cell);
    const { left, right } = text.getBoundingClientRect();
    return [name.right, edge.right].some((x) => left < x - 1 && x + 1 < right);
  }).map((cell) => cell.textContent);
}"""


@pytest.fixture
def screen():
    return {"viewport": {"width": 375, "height": 720}, "has_touch": True, "is_mobile": True}


def test_the_timeline_is_wide_and_takes_taps(report):
    profile = made_profile()
    profile.timeline.tracks = ["GPU:0 Stream #134(Compute, Memcpy and more)"]
    page = report(profile)
    area = open_page(page, "timeline").locator(".nsewdrag")
    area.scroll_into_view_if_needed()
    place = area.bounding_box()
    assert place["width"] > 300
    # In the step of 90 ms, the first block's dense layer runs from 15.3 to 24.3 ms.
    page.touchscreen.tap(place["x"] + place["width"] * 20 / 90, place["y"] + place["height"] / 2)
    expect_layer(page, "block_1/dense")
    open_page(page, "memory").locator("tbody tr", has_text="head").first.tap()
    expect_layer(page, "head")


def test_tables_keep_their_names_and_whole_figures(report):
    page = report(made_profile(slower={"head": 30}), baseline=made_profile())
    for name in (*PAGES, "run", "python"):
        main = open_page(page, name)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        for view in main.locator(".scroller").all():
            for left in (0, 100, 2000):
                view.evaluate("(view, left) => view.scrollTo({ left })", left)
                assert view.evaluate(CUT) == [], name
                assert view.locator("td").first.bounding_box()["x"] == view.bounding_box()["x"]
