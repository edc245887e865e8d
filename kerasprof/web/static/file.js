// The start of the one-file report, whose data is in the file.

import { App } from "./app.js";
import { loadPlotly } from "./chart.js";
import { el, fill } from "./dom.js";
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

function load(page) {
  if (page !== "compare") return read(`${page}-${chosen}`, "application/json").json();
  if (tagOf(page)) return read(page, "application/json").json();
  const how = el(
    "pre",
    {},
    "kerasprof view BEFORE AFTER\nkerasprof export BEFORE AFTER -o report.html",
  );
  return { error: ["This report has one profile. To compare two, give both:", how] };
}

function showControls(page) {
  const profiles = JSON.parse(tagOf("profiles").textContent).map((label, index) => [
    String(index),
    label,
  ]);
  const choose = (index) => {
    chosen = index;
    app.show();
  };
  fill(
    app.controls,
    profiles.length > 1 && page !== "compare" && picker("Profile", profiles, chosen, choose),
    button("◐", "Switch between light and dark", () => changeTheme(!isDark())),
  );
}

function changeTheme(dark) {
  setDark(dark);
  app.show();
}

function wantedPage() {
  return location.hash.slice(1) || (tagOf("compare") ? "compare" : "overview");
}

loadPlotly(read("plotly", "text/javascript;charset=utf-8").blob().then(URL.createObjectURL));

let chosen = "0";
const app = new App(load, (page) => {
  showControls(page);
  // The address names the page, so that a link can, and so that Back works.
  // In a notebook's frame there is no address, and a change of it would load the notebook there.
  if (location.protocol !== "about:" && wantedPage() !== page) location.hash = page;
});
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => changeTheme(prefersDark.matches));
addEventListener("hashchange", () => wantedPage() !== app.page && app.open(wantedPage()));
setDark(prefersDark.matches);
app.open(wantedPage());
