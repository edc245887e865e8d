"""Whatever names a layer leads to it, and there the chart, the table and the details agree."""

from dataclasses import replace

from browsing import box, expect_layer, expect_marked, open_page, point_at, settled, x_range
from playwright.sync_api import expect
from records import flat_profile, made_profile

from kerasprof.records.profile import CountedOp
from kerasprof.records.resources import Peaks
from kerasprof.web.pages import page_data


def row(root, table, text):
    return root.locator(f'table[aria-label^="{table}"] tbody tr', has_text=text).first


def test_rows_bars_and_legends_lead_to_their_layer(report):
    before = made_profile(rename=lambda path: path.replace("embed", "lookup"))
    page = report(made_profile(slower={"head": 30}), baseline=before)
    for name, table, text, layer in [
        ("overview", "Layers", "block_2/norm", "block_2/norm"),
        ("memory", "Memory by layer", "embed", "embed"),
        ("memory", "Alive at the peak", "MatMul", "block_1/dense"),
        ("roofline", "Cost by layer", "block_1/norm", "block_1/norm"),
        ("compare", "Every layer", "lookup", "lookup"),
        ("compare", "Every layer", "head", "head"),
    ]:
        row(open_page(page, name), table, text).click()
        expect_layer(page, layer)
        expect(page.get_by_label("Profile")).to_have_value(str(int(layer == "lookup")))
    row(open_page(page, "roofline"), "Cost by layer", "block_2/dense").press("Enter")
    expect_layer(page, "block_2/dense")
    expect(page.locator("tr[aria-selected=true]")).to_be_focused()
    page.locator(".details").get_by_role("button", name="block_2").press("Enter")
    expect_layer(page, "block_2")

    for name, layer in [("compare", "head"), ("memory", "block_1")]:
        page.mouse.click(
            *point_at(page, open_page(page, name).locator(".ytick", has_text=layer).first)
        )
        expect_layer(page, layer)
    open_page(page, "timeline").get_by_role("button", name="embed").press("Enter")
    expect_layer(page, "embed")


def crowded():
    """Ten costly layers, each with a cheap one just beside it, and one that is next to nothing."""
    places = [(10 * 1.5**i, 100 - i) for i in range(10)]
    places += [(x * 1.01, 0.2) for x, _ in places] + [(1e-4, 0.2)]
    profile = flat_profile([time for _, time in places])
    for index, (op, (intensity, time)) in enumerate(zip(profile.ops, places, strict=True)):
        flops = 1e6 * time * (1 if index < 20 else 1e-5)
        counted = CountedOp(op.name, op.type, op.layer, op.part, 1, op.chain, dtype="float32")
        profile.counted_ops.append(replace(counted, flops=flops, moved_bytes=flops / intensity))
        layer = profile.layers[index]
        layer.forward_flops, layer.backward_flops = flops, 0
        layer.elementwise_flops = layer.extra_flops = 0
    profile.forward_flops, profile.backward_flops = sum(op.flops for op in profile.counted_ops), 0
    profile.peaks = Peaks("Abacus", {"float32": 4e9}, 1e8, "config")
    return profile


def test_a_large_mark_in_a_crowd_opens_its_own_layer(report):
    page = report(crowded(), view="#roofline")
    main = settled(page, "roofline")
    low, high = x_range(main)
    assert high - low < 3.5
    expect(main).to_contain_text("Only in the table: 1 layer")
    for index in range(10):
        place = point_at(page, main.locator(".scatterlayer .point").nth(index))
        expect(page.get_by_role("tooltip").locator("div").first).to_have_text(f"dense_{index}")
    page.mouse.click(*place)
    expect_layer(page, "dense_9")


def test_a_search_and_a_change_of_measure(report):
    page = report(made_profile(), view="#layers")
    search = settled(page, "layers").get_by_label("Search layers")
    for text in ("1/norm", ""):
        search.fill(text)
        expect_layer(page, "block_1/norm")
        expect_marked(page, "norm")
    page.get_by_role("button", name="Parameters", exact=True).click()
    expect_layer(page, "block_1/norm")
    expect_marked(page, "norm")
    page.get_by_role("button", name="FLOPs", exact=True).first.click()
    expect_layer(page, "block_1/norm")
    expect(page.locator("main")).to_contain_text("block_1/norm has no box")

    search.fill("block_2")
    expect_layer(page, "block_2")
    page.locator(".trail button").first.click()
    page.mouse.click(*point_at(page, box(page, "block_1")))
    expect(search).to_have_value("")
    expect_layer(page, "block_1")
    expect_marked(page, "block_1")


def test_a_choice_in_another_group_and_the_box_for_the_rest(report):
    profile = flat_profile(
        [*range(200, 147, -1), *range(140, 100, -1)], ["Conv"] * 53 + ["Norm"] * 40
    )
    page = report(profile, view="#layers")
    expect_layer(page, "dense_0")
    page.mouse.click(*point_at(page, box(page, "22 more")))
    expect_layer(page, "dense_31")
    expect_marked(page, "dense_31")
    expect(box(page, "dense_52")).to_be_visible()

    row(page, "Layers", "dense_92").click()
    expect_marked(page, "dense_92")
    expect(page.locator(".trail button")).to_have_text(["All layers", "Norm ×40", "9 more"])


def test_each_of_thousands_of_layers_has_a_box_a_few_clicks_deep():
    nodes = page_data("layers", flat_profile([1] * 2000))["measures"][0]["nodes"]
    assert sorted(node["row"] for node in nodes if node["row"] is not None) == [*range(2000)]
    depths = []
    for node in nodes:
        depths.append(0 if node["parent"] is None else depths[node["parent"]] + 1)
    assert max(depths) == 4
