// The Timeline page.

import { axis, chartBox, draw, nameAxis, plain } from "./chart.js";
import { el, fill } from "./dom.js";
import { labels, shapes, sliceAt } from "./lanes.js";
import { GREY, HUES, ink, inkOn, tint } from "./theme.js";
import { hideTip, showTip } from "./tooltip.js";
import {
  button,
  card,
  heading,
  legend,
  notes,
  notice,
  picker,
  searchBox,
  switcher,
} from "./widgets.js";

const PARTS = ["forward", "backward", "optimizer", "loss", "communication", "input", "callbacks"];
const HOW = "Each bar is one run of an op, on the thread or the stream that ran it";
const HINT =
  "Drag across a stretch to zoom in, Shift-drag to move, and double-click to see the whole step. Click an op to open its layer.";

/** The colour of each op, and the legend. */
function colouring(data, ops, { colourBy, search }) {
  const pale = HUES.map((hue) => tint(hue, 0.4));
  let items;
  let own;
  if (colourBy === "Pass") {
    own = ({ part }) => HUES[PARTS.indexOf(part)] ?? GREY;
    const parts = [...new Set([...PARTS, ...ops.map((op) => op.part)])];
    items = parts
      .filter((part) => ops.some((op) => op.isUsed && op.part === part))
      .map((part) => ({ name: part, meaning: data.terms[part], colour: own({ part }) }));
  } else {
    own = ({ block }) => (block === null ? GREY : (HUES[block] ?? pale[block % HUES.length]));
    items = data.blocks.slice(0, HUES.length).map((name, rank) => ({ name, colour: HUES[rank] }));
    if (data.blocks.length > HUES.length) {
      const meaning =
        "The costliest layers have the strong colours, and the others share faint ones";
      items.push({ name: "other layers (faint)", meaning, colour: pale[0] });
    }
    const meaning = "The loss, the metrics, input, callbacks, and what no layer owns";
    items.push({ name: "no layer", meaning, colour: GREY });
  }
  const wanted = search.trim().toLowerCase();
  const dim = ink("grid");
  const isWanted = (op) => `${op.layer} ${op.type} ${op.name}`.toLowerCase().includes(wanted);
  return { items, colours: ops.map((op) => (isWanted(op) ? own(op) : dim)) };
}

class Timeline {
  constructor(data, state, openLayer) {
    Object.assign(this, { data, state, openLayer });
    this.ops = data.ops.map(([type, name, layer, part, block]) => ({
      type,
      name,
      layer,
      part,
      block,
    }));
    for (const lane of data.steps.flatMap((step) => step.lanes)) {
      for (const op of lane.op) this.ops[op].isUsed = true;
    }
    this.key = el("div");
    this.box = chartBox("The ops of one step over time", 200);
    this.box.addEventListener("mousemove", (event) => this.onMove(event));
  }

  showStep(number) {
    const { steps } = this.data;
    this.step = steps.find((step) => String(step.number) === number) ?? steps[0];
    this.state.step = String(this.step.number);
    const count = this.step.lanes.length;
    this.box.style.height = `${60 + count * (count > 16 ? 22 : count > 8 ? 34 : 54)}px`;
    this.range = [0, this.step.length];
    return this.recolour();
  }

  recolour() {
    const { items, colours } = colouring(this.data, this.ops, this.state);
    this.colours = colours;
    fill(this.key, legend(items));
    return this.draw();
  }

  /** Scales the view about its middle, and shifts it by a share of its width. */
  move(scale, shift = 0) {
    const [from, to] = this.range;
    const width = Math.min(Math.max((to - from) * scale, 1e-4), this.step.length);
    const start = (from + to - width) / 2 + shift * width;
    const left = Math.min(Math.max(start, 0), this.step.length - width);
    this.range = [left, left + width];
    this.draw();
  }

  under({ clientX, clientY }) {
    const area = this.box.querySelector(".nsewdrag")?.getBoundingClientRect();
    if (!area || clientX < area.left || clientX > area.right) return null;
    const { lanes } = this.step;
    const lane = lanes[Math.floor(((clientY - area.top) / area.height) * lanes.length)];
    const pixel = (this.range[1] - this.range[0]) / area.width;
    const at = lane ? sliceAt(lane, this.range[0] + (clientX - area.left) * pixel, 2 * pixel) : -1;
    return at < 0 ? null : { ...this.ops[lane.op[at]], text: lane.text[at] };
  }

  onMove(event) {
    const op = event.buttons ? null : this.under(event);
    if (!op) return hideTip();
    const what = op.name ? `${op.type}, ${op.part}` : this.data.terms[op.part];
    showTip([op.layer || op.type, what, op.text, op.name], event.clientX, event.clientY);
  }

  onRelayout(change) {
    if (change["xaxis.autorange"]) this.range = [0, this.step.length];
    else if ("xaxis.range[0]" in change) this.range = [...this.box.layout.xaxis.range];
    else return;
    this.draw();
  }

  draw() {
    const { lanes } = this.step;
    const pixels = this.box.querySelector(".nsewdrag")?.width.baseVal.value;
    const width = pixels ?? this.box.clientWidth - 200;
    const names = (index) => {
      const { layer, type } = this.ops[index];
      const name = layer.split("/").at(-1);
      return layer ? [`${layer}: ${type}`, `${name}: ${type}`, name] : [type];
    };
    const named = labels(lanes, this.range, width, names);
    const trace = {
      mode: "text",
      x: named.map((one) => one.x),
      y: named.map((one) => one.y),
      text: named.map((one) => plain(one.text)),
      textfont: { size: 11, color: named.map((one) => inkOn(this.colours[one.op])) },
      hoverinfo: "skip",
    };
    const time = { type: "linear", range: [...this.range], fixedrange: false, zeroline: false };
    const layout = {
      xaxis: axis("Time into the step (ms)", { ...time, exponentformat: "none" }),
      yaxis: nameAxis(
        lanes.map((lane) => lane.name),
        { type: "linear" },
      ),
      shapes: shapes(lanes, this.range, width, (op) => this.colours[op]),
    };
    const on = { relayout: (change) => this.onRelayout(change) };
    return draw(this.box, [trace], layout, { on, config: { doubleClick: "autosize" } });
  }

  /** Waits out a double click, which is Plotly's. */
  onClick(event) {
    clearTimeout(this.pending);
    const layer = event.detail < 2 && this.under(event)?.layer;
    if (layer) this.pending = setTimeout(() => this.box.isConnected && this.openLayer(layer), 350);
  }
}

export async function timeline(root, data, state, openLayer) {
  if (!data.steps.length) {
    fill(root, card(heading("Timeline", HOW), notice(data.notes)));
    return;
  }
  state.colourBy ??= "Layer";
  state.search ??= "";
  const view = new Timeline(data, state, openLayer);
  view.box.addEventListener("click", (event) => view.onClick(event));
  const change = (key) => (value) => {
    state[key] = value;
    view.recolour();
  };
  const steps = data.steps.map((step) => [String(step.number), `${step.number} (${step.text})`]);
  const [step] = steps.find(([number]) => number === state.step) ?? steps[0];
  const toolbar = el(
    "div",
    { class: "toolbar" },
    heading("Timeline", HOW),
    picker("Step", steps, step, (number) => view.showStep(number)),
    el(
      "span",
      { class: "picker" },
      "Colour by",
      switcher("Colour by", ["Layer", "Pass"], state.colourBy, change("colourBy")),
    ),
    searchBox("Highlight a layer or an op", state.search, change("search")),
    el(
      "div",
      { class: "switcher" },
      button("←", "Earlier", () => view.move(1, -0.5)),
      button("+", "Zoom in", () => view.move(0.4)),
      button("−", "Zoom out", () => view.move(2.5)),
      button("→", "Later", () => view.move(1, 0.5)),
    ),
  );
  fill(root, card(toolbar, view.key, view.box, notes([HINT, ...data.notes])));
  await view.showStep(step);
}
