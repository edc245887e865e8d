// Plotly, in the page's theme and with the page's own tooltip.

import { el, fill } from "./dom.js";
import { ink } from "./theme.js";
import { hideTip, showTip } from "./tooltip.js";
import { notice } from "./widgets.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false, typesetMath: false };

let loading;

/** Plotly takes most of a second to start, so only the charts wait for it. */
export function loadPlotly(address) {
  const include = (src) =>
    new Promise((done) => document.head.append(el("script", { src, onload: done, onerror: done })));
  loading = Promise.resolve(address).then(include);
}

/** Plotly reads tags in its labels, so every name passes through here. */
export function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** A path's end says more than its start. */
export function shortened(text, most) {
  return text.length > most ? `…${text.slice(1 - most)}` : text;
}

export function axis(title, more = {}) {
  return {
    title: { text: title, standoff: 8, font: { size: 12, color: ink("faint") } },
    gridcolor: ink("grid"),
    zerolinecolor: ink("border"),
    automargin: true,
    ticklabelstandoff: 4,
    fixedrange: true,
    ...more,
  };
}

/** Names down the side, by position: two that shorten alike must stay two rows. */
export function nameAxis(names, more = {}) {
  return axis("", {
    tickvals: names.map((_, index) => index),
    ticktext: names.map((name) => plain(shortened(name, 34))),
    range: [names.length - 0.5, -0.5],
    showgrid: false,
    zeroline: false,
    ...more,
  });
}

export function chartBox(label, height) {
  const attributes = { class: "chart", role: "img", "aria-label": label };
  return el("div", { ...attributes, style: `height:${height}px`, onmouseleave: hideTip });
}

/**
 * Draws into `box`, which must be on the page. `tip` gives the lines for a point, and `on` has
 * handlers by Plotly's names for its events. Both are taken from the first drawing only.
 */
export async function draw(box, traces, layout, { tip, on = {}, config } = {}) {
  await loading;
  if (!window.Plotly) {
    fill(box, notice("The charts need Plotly's JavaScript: pip install plotly"));
    return;
  }
  const isFirst = !box.data;
  await window.Plotly.react(
    box,
    traces.map((trace) => ({ hoverinfo: "none", ...trace })),
    {
      font: { family: getComputedStyle(box).fontFamily, size: 12, color: ink("text") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 8, r: 12, t: 8, b: 8 },
      height: box.clientHeight,
      showlegend: false,
      hovermode: "closest",
      ...layout,
    },
    { ...CONFIG, ...config },
  );
  if (!isFirst || !box.on) return;
  if (tip) {
    box.on("plotly_hover", ({ points, event }) => {
      showTip(tip(points[0]), event.clientX, event.clientY);
    });
    box.on("plotly_unhover", hideTip);
  }
  for (const [name, handler] of Object.entries(on)) box.on(`plotly_${name}`, handler);
}

/** Plotly listens to the window for each chart until it is told to stop. */
export function clearCharts(root) {
  for (const box of root.querySelectorAll(".js-plotly-plot")) window.Plotly.purge(box);
  hideTip();
}
