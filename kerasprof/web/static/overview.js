// The Overview page.

import { part } from "./address.js";
import { axis, chartBox, draw } from "./chart.js";
import { el, fill } from "./dom.js";
import { tableCard } from "./table.js";
import { BLUE, GREEN, GREY, ink, ORANGE, PINK, SKY } from "./theme.js";
import { card, columns, heading, legend, lines, notes, notice, tiles } from "./widgets.js";

const COLOURS = {
  input_ms: ORANGE,
  host_ms: BLUE,
  accelerator_ms: GREEN,
  copy_ms: PINK,
  rest_ms: GREY,
  time_ms: SKY,
};

const OPEN_ADVICE = 3;

function stepsCard(steps, box) {
  const title = heading("Step time", "Each traced step, by its number in the run");
  if (!steps.series.length) return card(title, notice(steps.notes));
  const items = steps.series.map((one) => ({ ...one, colour: COLOURS[one.key] }));
  if (steps.untraced) {
    const meaning = "The usual time of the steps near the window, which the tracer didn't slow";
    const name = `Untraced, ${steps.untraced.text}`;
    items.push({ name, meaning, colour: ink("text"), mark: "┅" });
  }
  return card(title, legend(items), box, notes([...steps.lines, ...steps.notes]));
}

function drawSteps(box, { numbers, totals, series, untraced }) {
  const traces = series.map(({ key, values }) => ({
    type: "bar",
    x: numbers,
    y: values,
    width: Math.min(0.7, numbers.length / 6),
    marker: { color: COLOURS[key] },
  }));
  const line = { color: ink("text"), width: 1.5, dash: "dot" };
  const level = untraced && { y0: untraced.value, y1: untraced.value };
  const layout = {
    barmode: "stack",
    xaxis: axis("Step number", {
      type: "category",
      showgrid: false,
      range: [-0.5, numbers.length - 0.5],
    }),
    yaxis: axis("Time (ms)", { rangemode: "tozero", exponentformat: "none" }),
    shapes: level ? [{ type: "line", xref: "paper", x0: 0, x1: 1, ...level, line }] : [],
  };
  const tip = ({ pointNumber: at }) => [
    `Step ${numbers[at]}: ${totals[at]}`,
    ...series.map((one) => one.values[at] !== null && `${one.name}: ${one.texts[at]}`),
  ];
  return draw(box, traces, layout, { tip });
}

function adviceCard(advice) {
  const item = ({ rule, message, saving }) =>
    el(
      "li",
      {},
      el("strong", {}, rule),
      saving && el("span", { class: "badge" }, `saves ${saving}`),
      el("p", {}, message),
    );
  const list = (some, start) => el("ol", { class: "advice", start }, some.map(item));
  const rest = advice.slice(OPEN_ADVICE);
  return card(
    heading("Advice", "What to change, with the largest share of the run first"),
    list(advice.slice(0, OPEN_ADVICE)),
    rest.length > 0 &&
      el("details", {}, el("summary", {}, `${rest.length} more`), list(rest, OPEN_ADVICE + 1)),
  );
}

export async function overview(root, data, state, follow) {
  const box = chartBox("The time of each traced step", 230);
  const hasRun = data.run?.rows.length > 0;
  const remarks = [...data.facts, ...data.remarks, ...(hasRun ? [] : (data.run?.notes ?? []))];
  const isNew = (line) => !data.steps?.lines.includes(line);
  const asCard = (table, name) =>
    tableCard(table, { bar: "share", state: part(state, name), follow });
  fill(
    root,
    lines(data.verdict, "verdict"),
    lines(data.warnings, "warning"),
    data.advice.length > 0 && adviceCard(data.advice),
    data.accelerators.length > 0 && tiles(data.accelerators),
    tiles(data.tiles),
    data.steps &&
      columns(stepsCard(data.steps, box), data.breakdown && asCard(data.breakdown, "step")),
    columns(
      hasRun && asCard({ ...data.run, lines: data.run.lines.filter(isNew) }, "run"),
      remarks.length > 0 && card("About these figures", lines(remarks)),
    ),
    data.tables.map(asCard),
  );
  if (box.isConnected) await drawSteps(box, data.steps);
}
