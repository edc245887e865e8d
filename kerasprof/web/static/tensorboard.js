// The start of TensorBoard's tab. Addresses are relative to the plugin's, so any prefix works.

import { App } from "./app.js";
import { loadPlotly } from "./chart.js";
import { Choice } from "./choice.js";
import { el, fill } from "./dom.js";
import { isDark, setDark } from "./theme.js";

const POLL_MS = 3000;
const RECIPE = `from kerasprof import KerasProfiler

model.fit(x, y, callbacks=[KerasProfiler(logdir="logs/my_run")])`;

async function get(route, query = {}) {
  try {
    const response = await fetch(`${route}?${new URLSearchParams(query)}`);
    if (response.ok) return await response.json();
    return { error: `TensorBoard answered ${response.status}. See its log.` };
  } catch {
    return { error: "TensorBoard doesn't answer. Start it again, and this page will go on." };
  }
}

function loadStyle(href) {
  return new Promise((done) => {
    document.head.append(el("link", { rel: "stylesheet", href, onload: done, onerror: done }));
  });
}

/** `remote` says why each log directory at a URL can't be read. */
function howToMakeOne(remote) {
  return [
    "There is no kerasprof profile in this log directory yet. To make one, add the callback:",
    el("pre", {}, RECIPE),
    "Give it a logdir inside TensorBoard's, and leave its profile output on. It then appears here.",
    ...remote,
  ];
}

/** TensorBoard marks its dark theme on its own body, outside this frame. */
function followTheme(onChange) {
  const { body } = window.parent.document;
  const wantsDark = () => body.classList.contains("dark-mode");
  setDark(wantsDark());
  new MutationObserver(() => {
    if (wantsDark() === isDark()) return;
    setDark(wantsDark());
    onChange();
  }).observe(body, { attributeFilter: ["class"] });
}

class Tab {
  choice = new Choice();
  listing = { profiles: [], remote: [] };

  constructor() {
    this.app = new App(
      (page) => this.load(page),
      () => this.showControls(),
    );
  }

  /** Changes when the open page would. */
  version() {
    const { shown, baseline } = this.choice;
    const used = [shown, this.app.page === "compare" && baseline];
    return JSON.stringify([used, this.listing.error]);
  }

  async load(name) {
    const { shown, baseline } = this.choice;
    this.loaded = this.version();
    if (!shown) return { error: this.listing.error ?? howToMakeOne(this.listing.remote) };
    if (name !== "compare") return get("page", { name, profile: shown.id });
    if (baseline) return get("page", { name, profile: shown.id, baseline: baseline.id });
    return { error: "There is one profile here. Record a second, and they are compared." };
  }

  showControls() {
    const { controls, page } = this.app;
    const focused = [...controls.querySelectorAll("select")].indexOf(document.activeElement);
    const onChange = () => {
      this.showControls();
      this.app.show();
    };
    fill(controls, this.choice.pickers(page === "compare", onChange));
    controls.querySelectorAll("select")[focused]?.focus();
  }

  async poll() {
    const before = JSON.stringify(this.listing);
    this.listing = await get("profiles");
    this.choice.profiles = this.listing.profiles ?? this.choice.profiles;
    if (JSON.stringify(this.listing) !== before) this.showControls();
    // While TensorBoard is away, what is on the page stays.
    if (this.listing.error && this.choice.shown) this.loaded = null;
    else if (this.version() !== this.loaded) await this.app.show();
  }

  async follow() {
    // TensorBoard hides the frame while another of its tabs is open.
    if (this.loaded === undefined || (!document.hidden && innerWidth > 0)) await this.poll();
    setTimeout(() => this.follow(), POLL_MS);
  }
}

export async function render() {
  document.documentElement.lang = "en";
  loadPlotly("static/plotly.js");
  await loadStyle("static/style.css");
  const tab = new Tab();
  followTheme(() => tab.app.show());
  await tab.follow();
}
