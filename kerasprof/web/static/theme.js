// Light and dark. The hues are those of the Okabe-Ito palette, which colour-blind readers can tell apart.

export const HUES = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"];
export const [BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW] = HUES;
export const GREY = "#9aa3ad";

export function isDark() {
  return document.documentElement.dataset.theme === "dark";
}

export function setDark(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

/** One of the style sheet's colours, such as `text`. */
export function ink(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function channels(colour) {
  return [1, 3, 5].map((at) => Number.parseInt(colour.slice(at, at + 2), 16));
}

/** `colour` thinned with the card's own, and opaque. */
export function tint(colour, strength) {
  const ground = channels(ink("card"));
  const mixed = channels(colour).map((own, i) => own * strength + ground[i] * (1 - strength));
  return `#${mixed.map((value) => Math.round(value).toString(16).padStart(2, "0")).join("")}`;
}

/** Black or white, whichever reads better on `colour`. */
export function inkOn(colour) {
  const [red, green, blue] = channels(colour);
  return 0.299 * red + 0.587 * green + 0.114 * blue > 130 ? "#111111" : "#ffffff";
}
