// The start of the one-file report, whose data is in the file.

import { App } from "./app.js";
import { el, fill } from "./dom.js";
import { isDark, setDark } from "./theme.js";
import { button, picker } from "./widgets.js";

function read(name) {
  const tag = document.getElementById(`data-${name}`);
  return tag && JSON.parse(tag.textContent);
}

function load(page) {
  if (page !== "compare") return read(`${page}-${chosen}`);
  const how = el(
    "pre",
    {},
    "kerasprof view BEFORE AFTER\nkerasprof export BEFORE AFTER -o report.html",
  );
  return read(page) ?? { error: ["This report has one profile. To compare two, give both:", how] };
}

function showControls(page) {
  const profiles = read("profiles").map((label, index) => [String(index), label]);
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
  return (
    location.hash.slice(1) || (document.getElementById("data-compare") ? "compare" : "overview")
  );
}

let chosen = "0";
const app = new App(load, (page) => {
  showControls(page);
  // The address names the page, so that a link can, and so that Back works.
  if (wantedPage() !== page) location.hash = page;
});
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => changeTheme(prefersDark.matches));
addEventListener("hashchange", () => wantedPage() !== app.page && app.open(wantedPage()));
setDark(prefersDark.matches);
app.open(wantedPage());
