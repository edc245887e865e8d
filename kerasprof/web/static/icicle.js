// The icicle chart: each box holds, to its right, the layers that it is made of.

import { chartBox, draw, plain } from "./chart.js";
import { el, fill } from "./dom.js";
import { GREY, HUES, ink, inkOn, isDark, tint } from "./theme.js";
import { legend, notice } from "./widgets.js";

const LEVELS = 4;
const WRAPPER = 0.9;

export class Icicle {
  /** `choose` is told of the row of a box that is clicked, and `describe` gives a row's tooltip. */
  constructor(kinds, choose, describe) {
    Object.assign(this, { kinds, choose, describe });
    this.colours = [...HUES, GREY].map((hue) => tint(hue, isDark() ? 0.7 : 0.5));
    this.box = chartBox("The layers, each as tall as its share", 420);
    this.trail = el("nav", { class: "trail", "aria-label": "Zoom" });
    this.key = el("div");
    this.empty = el("div");
    const top = el("div", { class: "toolbar" }, this.trail, this.key);
    this.element = el("div", {}, top, this.box, this.empty);
  }

  colour(kind) {
    return this.colours[Math.min(kind ?? HUES.length, HUES.length)];
  }

  setMeasure({ name, nodes, notes }) {
    this.nodes = nodes.map((node, id) => ({ ...node, id: String(id), inside: [] }));
    for (const node of this.nodes) {
      node.above = this.nodes[node.parent];
      node.above?.inside.push(node);
    }
    this.root = this.nodes[0];
    // Wrappers that hold nearly everything would each fill a column, and say nothing.
    const isWrapper = (node) =>
      node?.inside.length > 0 && node.width > WRAPPER * this.nodes[0].width;
    while (isWrapper(this.root?.inside[0])) this.root = this.root.inside[0];
    this.box.hidden = !this.root;
    const why = notes.length ? notes : [`${name}: no layer has any.`];
    fill(this.empty, !this.root && notice(why));
  }

  /** The row of the largest box beside the root. */
  largest() {
    let node = this.root?.inside[0];
    while (node?.row === null) node = node.inside[0];
    return node?.row;
  }

  /** Marks the first of these rows that has a box, and zooms to it if `zoom` or if it is out of sight. */
  mark(rows, zoom) {
    const boxes = rows.map((row) => this.nodes.find((node) => node.row === row));
    const found = boxes.find(Boolean);
    this.marked = boxes[0];
    if (found && zoom && found.inside.length) this.root = found;
    else if (found && !this.visible().includes(found)) this.root = found.above;
    return this.draw();
  }

  visible(node = this.root, levels = LEVELS) {
    if (!node) return [];
    return [
      node,
      ...(levels > 1 ? node.inside.flatMap((one) => this.visible(one, levels - 1)) : []),
    ];
  }

  zoom(node) {
    this.root = node;
    return this.draw();
  }

  onClick(node) {
    if (node === this.root && node.above) this.zoom(node.above);
    else if (node.row !== null) this.choose(node.row);
    else if (node.inside.length) this.zoom(node);
    // Plotly's own zoom would know only the levels that it was given.
    return false;
  }

  drawCaption(nodes) {
    const trail = [];
    for (let node = this.root; node; node = node.above) {
      const target = node;
      trail.unshift(el("button", { onclick: () => this.zoom(target) }, node.label));
    }
    fill(this.trail, trail);
    const kinds = new Set(nodes.map((node) => node.kind));
    const items = this.kinds
      .slice(0, HUES.length)
      .map((name, kind) => kinds.has(kind) && { name, colour: this.colour(kind) });
    fill(this.key, legend(items.filter(Boolean)));
  }

  async draw() {
    const nodes = this.visible();
    this.drawCaption(nodes);
    if (!this.root) return;
    const shown = new Set(nodes);
    const below = (node) =>
      node.inside.reduce((sum, one) => sum + (shown.has(one) ? one.width : 0), 0);
    const trace = {
      type: "icicle",
      ids: nodes.map((node) => node.id),
      parents: nodes.map((node) => (node === this.root ? "" : node.above.id)),
      labels: nodes.map((node) => `${plain(node.label)}  <b>${plain(node.text)}</b>`),
      values: nodes.map((node) => Math.max(node.width - below(node), 0)),
      branchvalues: "remainder",
      sort: false,
      textinfo: "label",
      textposition: "middle left",
      textfont: { color: nodes.map((node) => inkOn(this.colour(node.kind))), size: 12 },
      pathbar: { visible: false },
      tiling: { pad: 0 },
      leaf: { opacity: 1 },
      marker: {
        colors: nodes.map((node) => this.colour(node.kind)),
        line: {
          color: nodes.map((node) => ink(node === this.marked ? "text" : "card")),
          width: nodes.map((node) => (node === this.marked ? 2 : 0.7)),
        },
      },
    };
    const tip = ({ id }) => {
      const node = this.nodes[id];
      return node.row === null ? [node.label, node.text] : this.describe(node.row);
    };
    const layout = {
      margin: { l: 1, r: 1, t: 1, b: 1 },
      uniformtext: { minsize: 9, mode: "hide" },
    };
    const on = { icicleclick: ({ points }) => this.onClick(this.nodes[points[0].id]) };
    await draw(this.box, [trace], layout, { tip, on });
  }
}
