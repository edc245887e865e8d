"""The timeline draws only what ran."""

import pytest
from browsing import drag, settled, x_range
from records import made_profile

# The middles of forty stretches of the chart's width at which the browser has filled a shape.
FILLED = """box => {
  const area = box.querySelector(".nsewdrag").getBoundingClientRect();
  const paths = [...box.querySelectorAll("path[data-index]")];
  return Array.from({ length: 40 }, (_, at) => {
    const point = new DOMPoint(area.left + (area.width * (at + 0.5)) / 40, area.top + area.height / 2);
    return paths.filter((p) => p.isPointInFill(point.matrixTransform(p.getScreenCTM().inverse()))).length;
  });
}"""


def test_what_is_drawn_after_each_change(report):
    profile = made_profile(speeds=(0.4, 1.0))
    page = report(profile, view="#timeline")
    main = settled(page, "timeline")

    def check(step):
        page.wait_for_timeout(100)
        _, origin, _ = profile.timeline.steps[step]
        spans = [
            ((piece.start_us - origin) / 1e3, (piece.start_us + piece.duration_us - origin) / 1e3)
            for piece in profile.timeline.slices
        ]
        first, last = x_range(main)
        pixel = (last - first) / 1000
        for at, shapes in enumerate(main.locator(".chart").evaluate(FILLED)):
            time = first + (last - first) * (at + 0.5) / 40
            if all(abs(time - edge) > 2 * pixel for span in spans for edge in span):
                assert shapes == any(start < time < end for start, end in spans), time

    check(0)
    main.get_by_label("Step", exact=True).select_option("22")
    check(1)
    main.get_by_role("button", name="Pass").click()
    for label in ("Zoom in", "Zoom in", *["Earlier"] * 6):
        main.get_by_label(label).click()
        check(1)
    # The first 15 ms of the step are idle.
    assert x_range(main) == pytest.approx([0, 16])

    page.keyboard.down("Shift")
    drag(page, main, (0.2, 0.5), (0.8, 0.5))
    page.wait_for_function("() => document.querySelector('.chart').layout.xaxis.range[0] === 0")
    assert x_range(main) == pytest.approx([0, 16])
    check(1)
