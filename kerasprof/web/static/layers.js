// The Layers page: the icicle chart, the tree table and the chosen layer follow one another.

import { details, opsOf } from "./details.js";
import { el, fill } from "./dom.js";
import { Icicle } from "./icicle.js";
import { describe, Table } from "./table.js";
import { card, heading, notes, notice, switcher } from "./widgets.js";

const HOW = "A box is as tall as its share. Click one to zoom in, and the leftmost to zoom out.";

export async function layers(root, data, state) {
  const { rows } = data.table;
  if (!rows.length) {
    fill(root, notice("This profile has no layers. Its ops are on the Overview and the Timeline."));
    return;
  }
  let measure =
    data.measures.find((one) => one.name === state.measure) ??
    data.measures.find((one) => one.nodes.length) ??
    data.measures[0];
  if (!state.measure) Object.assign(state, { sortBy: measure.key, descending: true });
  state.measure = measure.name;

  const about = el("section", { class: "card details", "aria-label": "The chosen layer" });
  const ops = el("section", { class: "card ops" });
  const remarks = el("div");
  let chosen;
  const choose = (row, zoom = true) => {
    chosen = row;
    fill(about, details(data, row));
    fill(ops, opsOf(data, row));
    const upward = [];
    for (let one = row; one; one = one.parent) upward.push(rows.indexOf(one));
    return icicle.mark(upward, zoom);
  };
  const table = new Table(data.table, { keys: measure.columns, bar: measure.key, choose, state });
  const icicle = new Icicle(
    data.kinds,
    (index) => table.pick(rows[index]),
    (index) => [rows[index].path, ...describe(data.table, rows[index], measure.columns.slice(1))],
  );
  const showMeasure = () => {
    icicle.setMeasure(measure);
    fill(remarks, notes(measure.notes));
  };
  const switchTo = (name) => {
    measure = data.measures.find((one) => one.name === name);
    Object.assign(state, { measure: name, sortBy: measure.key, descending: true });
    table.show(measure.columns, measure.key);
    table.reveal(chosen);
    showMeasure();
    choose(chosen, false);
  };
  const names = data.measures.map((one) => one.name);
  const measures = switcher("Measure", names, measure.name, switchTo);
  const search = table.searchBox("Search layers");
  fill(
    root,
    card(el("div", { class: "toolbar" }, heading("The model", HOW), measures), icicle.element),
    el(
      "div",
      { class: "beside" },
      card(el("div", { class: "toolbar" }, el("h2", {}, "Layers"), search), table.element, remarks),
      about,
    ),
    ops,
  );
  showMeasure();
  const first = rows.find((row) => row.path === state.chosen) ?? rows[icicle.largest() ?? 0];
  table.reveal(first);
  await choose(first, false);
}
