// The Python page: a flame graph of the user's functions, and their table.

import { el, fill } from "./dom.js";
import { tableCard } from "./table.js";
import { GREY, HUES, inkOn, isDark, tint } from "./theme.js";
import { explain } from "./tooltip.js";
import { card, heading, legend, notes } from "./widgets.js";

const HOW = "Each function is as wide as its time, and those that it called lie below it";
const HINT =
  "Choose a box to zoom in, and one above it to zoom out. Times add up over threads, so they can exceed the step. A faint box is a library's function.";
const LEAST_SHARE = 0.003;

export function python(root, { flame, wheres, table }, state) {
  const hueOf = (where) => HUES[Object.keys(wheres).indexOf(where)] ?? GREY;
  const strength = isDark() ? 0.7 : 0.5;
  const graph = el("div", { class: "flame", role: "group", "aria-label": "Flame graph" });

  /** `path` has the names from below the top down to `frame`, and `below` those still to zoom through. */
  const column = (frame, path, below, share) => {
    const colour = tint(hueOf(path[0]), frame.isLibrary ? strength / 2.5 : strength);
    const onclick = () => {
      state.zoom = path.join("\n");
      show().querySelectorAll("button")[path.length].focus();
    };
    const style = `background:${colour};color:${inkOn(colour)}`;
    const words = [el("span", {}, frame.name), " ", el("b", {}, frame.text)];
    const box = el("button", { style, onclick }, words);
    const next = frame.called.find(({ name }) => name === below[0]);
    const called = (next ? [next] : frame.called).map((one) => {
      const own = next ? 1 : one.time / frame.time;
      if (own * share < LEAST_SHARE) return null;
      const inner = column(one, [...path, one.name], next ? below.slice(1) : [], own * share);
      inner.style.width = `${100 * own}%`;
      return inner;
    });
    explain(box, frame.name, ...frame.facts);
    return el("div", {}, box, el("div", { class: "called" }, called));
  };
  const show = () => fill(graph, column(flame, [], state.zoom?.split("\n") ?? [], 1));
  const items = flame.called.map(({ name }) => ({
    name,
    meaning: wheres[name],
    colour: tint(hueOf(name), strength),
  }));
  fill(
    root,
    card(heading("Flame graph", HOW), legend(items), show(), notes([HINT])),
    tableCard(table, { bar: "time_ms", state }),
  );
}
