// The icicle chart: each box holds, to its right, the layers that it is made of.

import { chartBox, draw, NARROW, plain } from "./chart.js";
import { el, fill } from "./dom.js";
import { GREY, HUES, ink, inkOn, isDark, tint } from "./theme.js";
import { legend, notes, notice } from "./widgets.js";

const LEVELS = 4;
const WRAPPER = 0.9;
// A thinner box has no room for its name.
const LEAST_SHARE = 0.025;

function isWithin(node, outer) {
  return Boolean(node) && (node === outer || isWithin(node.above, outer));
}

export class Icicle {
  /**
   * `state` keeps the zoom. `choose` is told of the row of a box that is clicked, and of how to
   * `mark` it. `describe` gives a row's tooltip.
   */
  constructor(kinds, rows, state, { choose, describe }) {
    Object.assign(this, { kinds, rows, state, choose, describe });
    this.colours = [...HUES, GREY].map((hue) => tint(hue, isDark() ? 0.7 : 0.5));
    this.box = chartBox("The layers, each as tall as its share", 420);
    this.trail = el("nav", { class: "trail", "aria-label": "Zoom" });
    this.key = el("div");
    this.remark = el("div");
    const top = el("div", { class: "toolbar" }, this.trail, this.key);
    this.element = el("div", {}, top, this.box, this.remark);
  }

  colour(kind) {
    return this.colours[Math.min(kind ?? HUES.length, HUES.length)];
  }

  setMeasure(measure) {
    this.measure = measure;
    this.nodes = measure.nodes.map((node, id) => ({ ...node, id: String(id), inside: [] }));
    for (const node of this.nodes) {
      node.row = this.rows[node.row];
      node.above = this.nodes[node.parent];
      node.above?.inside.push(node);
      node.name = node.row?.path ?? `${node.above?.name ?? ""}/${node.label}`;
    }
    this.top = this.nodes[0];
    // Wrappers that hold nearly everything would each fill a column, and say nothing.
    const isWrapper = (node) =>
      node?.inside.length > 0 && !node.isClosed && node.width > WRAPPER * this.nodes[0].width;
    while (isWrapper(this.top?.inside[0])) this.top = this.top.inside[0];
    this.root = this.nodes.find((node) => node.name === this.state.zoom) ?? this.top;
    this.box.hidden = !this.root;
  }

  /** The row of the largest box beside the root. */
  largest() {
    let node = this.root?.inside[0] ?? this.root;
    while (node && !node.row) node = node.inside[0];
    return node?.row;
  }

  /** A row's box, or else that of the nearest layer around it that has one. */
  boxOf(row) {
    return row && (this.nodes.find((node) => node.row === row) ?? this.boxOf(row.parent));
  }

  /** Whether the reader has zoomed to a box that has this row's in it. */
  holds(row) {
    return this.root?.name === this.state.zoom && isWithin(this.boxOf(row), this.root);
  }

  /** Marks a row's box. The chart may `stay`, come `near` enough to show it, or zoom `into` it. */
  mark(row, how) {
    const found = this.boxOf(row);
    this.marked = found?.row === row ? found : null;
    const shows = (root) =>
      found.width >= LEAST_SHARE * root.width && this.visible(root).includes(found);
    if (how === "into" && this.marked?.inside.length) this.root = found;
    else if (how !== "stay" && found) {
      this.root = [this.root, found.above].find(shows) ?? found;
    } else if (!found) this.root = this.top;
    const { name, notes: why } = this.measure;
    const none = notice(why.length ? why : [`${name}: no layer has any.`]);
    const unmarked = notes([`${row.path} has no box, as it has none of this measure.`]);
    fill(this.remark, this.root ? !this.marked && unmarked : none);
    return this.draw();
  }

  visible(root = this.root, node = root, levels = NARROW.matches ? 2 : LEVELS) {
    if (!node) return [];
    const isOpen = levels > 1 && (node === root || !node.isClosed);
    const inside = isOpen ? node.inside : [];
    return [node, ...inside.flatMap((one) => this.visible(root, one, levels - 1))];
  }

  /** In a group that doesn't have the chosen layer, its largest one is chosen. */
  zoom(node) {
    this.root = node;
    // Under another root, another layer would be the default.
    this.state.layer ??= this.marked?.row.path;
    if (isWithin(this.marked, node) || !node.above) this.draw();
    else this.choose(node.row ?? this.largest(), "stay");
  }

  onClick(node) {
    if (node === this.root && node.above) this.zoom(node.above);
    else if (node.row) this.choose(node.row, node.inside.length ? "into" : "stay");
    else this.zoom(node);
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
    this.state.zoom = this.root !== this.top && this.root.name;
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
      return node.row ? this.describe(node.row) : [node.label, node.text];
    };
    const layout = {
      margin: { l: 1, r: 1, t: 1, b: 1 },
      uniformtext: { minsize: 9, mode: "hide" },
    };
    const on = { icicleclick: ({ points }) => this.onClick(this.nodes[points[0].id]) };
    await draw(this.box, [trace], layout, { tip, on });
  }
}
