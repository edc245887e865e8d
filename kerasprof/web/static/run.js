// The Run page: the course of the whole run, over its steps.

import { part } from "./address.js";
import { axis, chartBox, draw, nameAxis } from "./chart.js";
import { fill } from "./dom.js";
import { tableCard } from "./table.js";
import { BLUE, GREEN, GREY, ink, ORANGE, PINK, RED, SKY, tint } from "./theme.js";
import { card, columns, heading, legend, lines, notes } from "./widgets.js";

const HOW = "Every step of the run, from the clocks that are always on";
const COLOURS = {
  Epoch: GREY,
  Validation: GREEN,
  Compilation: RED,
  Window: ORANGE,
  Untraced: BLUE,
  Traced: ORANGE,
  Process: PINK,
  Device: SKY,
};
const MOST_EPOCH_LINES = 40;

/** Bands for the windows, and lines for the epochs, behind all three charts. */
function backdrop(events) {
  const spans = (wanted) => {
    const { x = [], y } = events.find(({ name }) => name === wanted) ?? {};
    return x.map((first, at) => ({ x0: first - 0.5, x1: y[at] + 0.5 }));
  };
  const whole = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  const band = { ...whole, type: "rect", fillcolor: tint(ORANGE, 0.22), line: { width: 0 } };
  const rule = { ...whole, type: "line", line: { width: 1, color: ink("border") } };
  const epochs = spans("Epoch").length > MOST_EPOCH_LINES ? [] : spans("Epoch");
  return [
    ...spans("Window").map((span) => ({ ...band, ...span })),
    ...epochs.map(({ x0 }) => ({ ...rule, x0, x1: x0 })),
  ];
}

function drawCourse(box, { steps, events, times, memory }, state) {
  const marks = events.map(({ name, x }, row) => ({
    x,
    y: x.map(() => row),
    yaxis: "y3",
    mode: "markers",
    marker: { color: COLOURS[name], size: x.length > MOST_EPOCH_LINES ? 5 : 9, symbol: "diamond" },
  }));
  const curve =
    (yaxis) =>
    ({ name, x, y }) => ({
      x,
      y,
      yaxis,
      mode: name === "Traced" ? "markers" : "lines+markers",
      line: { color: COLOURS[name], width: 1.5 },
      marker: { color: COLOURS[name], size: name === "Traced" ? 6 : x.length > 60 ? 2 : 4 },
    });
  const amount = { rangemode: "tozero", exponentformat: "none", nticks: 5 };
  const margin = 1 + (steps[1] - steps[0]) / 80;
  const layout = {
    xaxis: axis("Step number", {
      range: [steps[0] - margin, steps[1] + margin],
      fixedrange: false,
      showgrid: false,
      zeroline: false,
      exponentformat: "none",
    }),
    yaxis: axis(`Memory (${memory.unit})`, { ...amount, domain: [0, 0.27] }),
    yaxis2: axis("Step time (ms)", { ...amount, domain: [0.34, 0.78] }),
    yaxis3: nameAxis(
      box,
      events.map(({ name }) => name),
      { domain: [0.82, 1] },
    ),
    shapes: backdrop(events),
  };
  const all = [...events, ...times, ...memory.series];
  const tip = ({ curveNumber, pointNumber }) => {
    const { name, texts } = all[curveNumber];
    return [name, texts[pointNumber]];
  };
  const traces = [...marks, ...times.map(curve("y2")), ...memory.series.map(curve("y"))];
  return draw(box, traces, layout, { tip, state });
}

export async function run(root, data, state) {
  const box = chartBox("Step time and memory over the run", 480);
  const item = (suffix) => (one) => ({ name: one.name + suffix, colour: COLOURS[one.name] });
  const items = [...data.times.map(item(" steps")), ...data.memory.series.map(item(" memory"))];
  const table = (name, bar) => tableCard(data[name], { bar, state: part(state, name) });
  fill(
    root,
    card(heading("Over the run", HOW), lines(data.lines), legend(items), box, notes(data.notes)),
    columns(table("parts", "share"), table("cpu", "cores")),
    data.compiles.rows.length > 0 && table("compiles"),
  );
  await drawCourse(box, data, state);
}
