// Which profile of the log directory is shown, and which one it is compared with.

import { picker } from "./widgets.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;
const NEWEST = "";

function label({ run, window, worker }) {
  return [run === "." ? "" : run, window, worker && `worker ${worker}`].filter(Boolean).join(" / ");
}

function distinct(profiles, key) {
  return [...new Set(profiles.map((profile) => profile[key]))].sort(byName);
}

export class Choice {
  /** Oldest first. What the reader hasn't chosen follows the newest. */
  profiles = [];
  wanted = { run: NEWEST, window: NEWEST, worker: NEWEST, baseline: NEWEST };

  /** The profiles of the chosen run, those of its chosen window, and the one that is shown. */
  narrowed() {
    const among = (profiles, key) => {
      const found = profiles.filter((profile) => profile[key] === this.wanted[key]);
      return found.length ? found : profiles.filter((one) => one[key] === profiles.at(-1)[key]);
    };
    const ofRun = among(this.profiles, "run");
    const ofWindow = among(ofRun, "window");
    const shown = ofWindow.find((one) => one.worker === this.wanted.worker) ?? ofWindow[0];
    return { ofRun, ofWindow, shown };
  }

  get shown() {
    return this.narrowed().shown;
  }

  /** Unless one is chosen, the newest of another run, or else of another window. */
  get baseline() {
    const { shown } = this;
    const others = this.profiles.filter((profile) => profile !== shown);
    const alike = others.filter((profile) => profile.worker === shown.worker);
    return (
      others.find((profile) => profile.id === this.wanted.baseline) ??
      alike.findLast((profile) => profile.run !== shown.run) ??
      alike.at(-1) ??
      others.at(-1)
    );
  }

  pickers(isComparing, onChange) {
    const { ofRun, ofWindow, shown } = this.narrowed();
    if (!shown) return [];
    const pick = (name, key, options, chosen) =>
      picker(name, options, chosen, (value) => {
        // Whoever chooses within a run doesn't want a newer run to take its place.
        this.wanted.run = shown.run;
        this.wanted[key] = value;
        if (key === "run") this.wanted.window = NEWEST;
        onChange();
      });
    const options = (profiles, key) => distinct(profiles, key).map((name) => [name, name]);
    const windows = options(ofRun, "window");
    const isPinned = shown.window === this.wanted.window;
    const newest = [NEWEST, `newest (${ofRun.at(-1).window})`];
    const others = this.profiles.filter((profile) => profile !== shown);
    const baselines = others.map((one) => [one.id, label(one)]).sort((a, b) => byName(a[1], b[1]));
    return [
      isComparing &&
        others.length > 0 &&
        pick("Baseline (A)", "baseline", baselines, this.baseline.id),
      pick(isComparing ? "Run (B)" : "Run", "run", options(this.profiles, "run"), shown.run),
      pick("Window", "window", [newest, ...windows], isPinned ? shown.window : NEWEST),
      ofWindow.some((one) => one.worker) &&
        pick("Worker", "worker", options(ofWindow, "worker"), shown.worker),
    ];
  }
}
