// The frame around the pages. Where their data comes from is up to the file or to TensorBoard.

import { clearCharts } from "./chart.js";
import { compare } from "./compare.js";
import { el, fill } from "./dom.js";
import { layers } from "./layers.js";
import { memory } from "./memory.js";
import { overview } from "./overview.js";
import { roofline } from "./roofline.js";
import { timeline } from "./timeline.js";
import { notice } from "./widgets.js";

const PAGES = { overview, layers, roofline, memory, timeline, compare };

export class App {
  /** `load(name)` gives a page's data, or `{error}` to show in its place. */
  constructor(load, onOpen) {
    Object.assign(this, { load, onOpen, page: "overview", turn: 0 });
    this.states = Object.fromEntries(Object.keys(PAGES).map((name) => [name, {}]));
    this.tabs = Object.keys(PAGES).map((name) => {
      const label = name[0].toUpperCase() + name.slice(1);
      return el(
        "button",
        { role: "tab", "data-page": name, onclick: () => this.open(name) },
        label,
      );
    });
    const onkeydown = (event) => this.onKey(event);
    this.controls = el("div", { class: "controls" });
    this.title = el("h1");
    this.setting = el("p", { class: "setting" });
    this.main = el("main", { role: "tabpanel" });
    document.body.append(
      el(
        "header",
        {},
        el("span", { class: "brand" }, "kerasprof"),
        el("div", { role: "tablist", "aria-label": "Pages", onkeydown }, this.tabs),
        this.controls,
      ),
      el("div", { class: "titles" }, this.title, this.setting),
      this.main,
    );
  }

  onKey(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const tab = step && this.tabs.at((this.tabs.indexOf(event.target) + step) % this.tabs.length);
    if (!tab) return;
    tab.focus();
    tab.click();
  }

  open(name) {
    this.page = Object.hasOwn(PAGES, name) ? name : "overview";
    this.onOpen(this.page);
    return this.show();
  }

  openLayer(path) {
    Object.assign(this.states.layers, { chosen: path, search: "" });
    return this.open("layers");
  }

  /** Draws the open page again, as its data or the theme has changed. */
  async show() {
    const { page, main } = this;
    const turn = ++this.turn;
    for (const tab of this.tabs) {
      tab.setAttribute("aria-selected", tab.dataset.page === page);
      tab.tabIndex = tab.dataset.page === page ? 0 : -1;
    }
    main.setAttribute("aria-busy", "true");
    const data = await this.load(page);
    // A chart that is cleared while Plotly draws it throws.
    await this.drawing;
    if (turn !== this.turn) return;
    this.title.textContent = data.title ?? "";
    this.setting.textContent = data.setting ?? "";
    const { scrollY } = window;
    const isSamePage = main.dataset.page === page;
    clearCharts(main);
    main.dataset.page = page;
    this.drawing = this.draw(page, data);
    await this.drawing;
    window.scrollTo(0, isSamePage ? scrollY : 0);
    if (turn === this.turn) main.setAttribute("aria-busy", "false");
  }

  async draw(page, data) {
    try {
      if (data.error) fill(this.main, notice(data.error));
      else await PAGES[page](this.main, data, this.states[page], (path) => this.openLayer(path));
    } catch (error) {
      fill(this.main, notice(`This page could not be drawn: ${error}`));
      reportError(error);
    }
  }
}
