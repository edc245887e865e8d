// The view, kept in the address so that a link, Back and a reload all give it again.
// It is text by key, such as `page`, `run` or `layers.search`. A default is left out.

export class Address {
  /**
   * `host` is the window with the address bar. Where the address is shared with TensorBoard, our
   * keys begin with `prefix`. `onMove` is called when the reader goes Back or edits the address.
   */
  constructor(host, prefix, onMove) {
    Object.assign(this, { host, prefix });
    this.values = this.read();
    this.state = new Proxy(this, {
      get: (_, key) => this.values.get(key),
      set: (_, key, value) => this.change({ [key]: value }) ?? true,
    });
    host.addEventListener("popstate", () => this.hasMoved() && onMove());
  }

  tokens() {
    return this.host.location.hash.slice(1).split("&").filter(Boolean);
  }

  read() {
    const values = new Map();
    for (const token of this.tokens()) {
      const [[key, value]] = new URLSearchParams(token);
      if (!this.prefix && !token.includes("=")) values.set("page", key);
      else if (key.startsWith(this.prefix)) values.set(key.slice(this.prefix.length), value);
    }
    return values;
  }

  /** Going Back to one page of a profile leaves its other pages as the reader last had them. */
  hasMoved() {
    const [before, after] = [this.values, this.read()];
    const isSame = (key) => before.get(key) === after.get(key);
    const keys = [...before.keys(), ...after.keys()];
    if (keys.every(isSame)) return false;
    // The theme is the reader's, wherever they go.
    after.delete("theme");
    if (before.has("theme")) after.set("theme", before.get("theme"));
    if (
      keys.every(
        (key) => ["page", "baseline", "found"].includes(key) || key.includes(".") || isSame(key),
      )
    ) {
      for (const [key, value] of before) {
        if (key.includes(".") && !key.startsWith(`${after.get("page")}.`)) after.set(key, value);
      }
    }
    this.values = after;
    this.change({});
    return true;
  }

  /** With `isStep`, Back returns to the view as it was before. */
  change(changes, isStep = false) {
    for (const [key, value] of Object.entries(changes)) {
      if (value) this.values.set(key, String(value));
      else this.values.delete(key);
    }
    const { host, prefix } = this;
    // A notebook's frame has no address.
    if (host.location.protocol === "about:") return;
    const tokens = this.tokens().filter((token) => !token.startsWith(prefix));
    for (const [key, value] of this.values) {
      if (!prefix && key === "page") tokens.unshift(encodeURIComponent(value));
      else tokens.push(`${prefix}${encodeURIComponent(key)}=${encodeURIComponent(value)}`);
    }
    const url = new URL(`#${tokens.join("&")}`, host.location.href).href;
    if (url === host.location.href) return;
    host.history[isStep ? "pushState" : "replaceState"](host.history.state, "", url);
  }

  /** The changes that give up every zoom, which would mean nothing in another profile. */
  zoomedOut() {
    const keys = [...this.values.keys()].filter((key) => key.endsWith(".zoom"));
    return Object.fromEntries(keys.map((key) => [key, ""]));
  }
}

/** The part of a state that belongs to one page, or to one table or chart of a page. */
export function part(state, name) {
  return new Proxy(state, {
    get: (_, key) => state[`${name}.${key}`],
    set: (_, key, value) => Reflect.set(state, `${name}.${key}`, value),
  });
}
