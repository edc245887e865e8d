// The start of the one-file report, whose data is in the file.

import { Address } from "./address.js";
import { App, PROFILE_PAGES } from "./app.js";
import { loadPlotly, NARROW } from "./chart.js";
import { el, refill } from "./dom.js";
import { isDark, setDark } from "./theme.js";
import { button, picker } from "./widgets.js";

function tagOf(name) {
  return document.getElementById(`data-${name}`);
}

/** What a tag holds, unpacked if need be. */
function read(name, type) {
  const { textContent: text, type: kind } = tagOf(name);
  const headers = { "Content-Type": type };
  if (kind !== "application/gzip") return new Response(text, { headers });
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream, { headers });
}

function chosen() {
  const { profile } = address.state;
  return tagOf(`overview-${profile}`) ? profile : "0";
}

const source = {
  pages: () => [...(tagOf("trials") ? ["trials"] : []), ...(labels.length ? PROFILE_PAGES : [])],

  side: (side) => ({ profile: side === "A" && tagOf("baseline").textContent }),

  choose(changes) {
    const isOther = "profile" in changes && (changes.profile || "0") !== chosen();
    return app.go({ ...(isOther && address.zoomedOut()), ...changes });
  },

  load(page) {
    const name = tagOf(page) ? page : `${page}-${chosen()}`;
    if (tagOf(name)) return read(name, "application/json").json();
    const how = "kerasprof view BEFORE AFTER\nkerasprof export BEFORE AFTER -o report.html";
    return {
      error: ["This report has one profile. To compare two, give both:", el("pre", {}, how)],
    };
  },

  showControls() {
    const options = labels.map((label, index) => [String(index), label]);
    const choose = (profile) => source.choose({ profile });
    const flip = () => {
      address.state.theme = isDark() === prefersDark.matches && (isDark() ? "light" : "dark");
      applyTheme();
      app.redraw();
    };
    refill(
      app.controls,
      options.length > 1 && !tagOf(app.page) && picker("Profile", options, chosen(), choose),
      button("◐", "Switch between light and dark", flip),
    );
  },
};

function applyTheme() {
  const { theme } = address.state;
  setDark(theme ? theme === "dark" : prefersDark.matches);
}

function show() {
  address.state.page ??= ["trials", "compare"].find(tagOf) ?? "overview";
  applyTheme();
  app.show();
}

loadPlotly(read("plotly", "text/javascript;charset=utf-8").blob().then(URL.createObjectURL));

const labels = JSON.parse(tagOf("profiles").textContent);
const address = new Address(window, "", show);
const app = new App(address, source);
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", show);
NARROW.addEventListener("change", () => app.redraw());
show();
