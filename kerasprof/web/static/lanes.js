// The timeline's geometry: what to draw of a step's lanes between two times.

const LETTER_PIXELS = 6.4;

/** Calls `visit` with the position of each slice of `lane` that is in view. */
function eachInView(lane, [from, to], visit) {
  for (let at = 0; at < lane.op.length && lane.start[at] <= to; at++) {
    if (lane.end[at] >= from) visit(at);
  }
}

/** One path for each colour: a step has too many ops to give each an element. */
export function shapes(lanes, range, pixels, half, colourOf) {
  const pixel = (range[1] - range[0]) / pixels;
  const paths = new Map();
  lanes.forEach((lane, y) => {
    const bars = [];
    eachInView(lane, range, (at) => {
      const colour = colourOf(lane.op[at]);
      const [start, end] = [lane.start[at], lane.end[at]];
      const last = bars.at(-1);
      const isThin = end - start < 4 * pixel;
      if (isThin && last?.colour === colour && start - last.end < pixel / 2) last.end = end;
      else bars.push({ colour, start, end });
    });
    for (const { colour, start, end } of bars) {
      // A wide op gives up a hair, to stand apart from the next; a thin one stays visible.
      const right = end - start > 4 * pixel ? end - pixel / 2 : Math.max(end, start + pixel / 3);
      const [x0, x1] = [start, right].map((x) =>
        Math.min(Math.max(x, range[0] - pixels * pixel), range[1] + pixels * pixel).toFixed(7),
      );
      if (!paths.has(colour)) paths.set(colour, []);
      paths.get(colour).push(`M${x0},${y - half}H${x1}V${y + half}H${x0}Z`);
    }
  });
  return [...paths].map(([fillcolor, bars]) => ({
    type: "path",
    path: bars.join(""),
    fillcolor,
    line: { width: 0 },
    // With "between", Plotly would leave the shapes of earlier drawings on the chart.
    layer: "below",
  }));
}

/** The first of an op's `names` that fits in its bar, or else the start of the last. */
export function labels(lanes, range, pixels, names) {
  const found = [];
  lanes.forEach((lane, y) => {
    eachInView(lane, range, (at) => {
      const [start, end] = [Math.max(lane.start[at], range[0]), Math.min(lane.end[at], range[1])];
      const letters = (((end - start) / (range[1] - range[0])) * pixels - 6) / LETTER_PIXELS;
      if (letters < 4) return;
      const all = names(lane.op[at]);
      const cut = letters >= 8 && `${all.at(-1).slice(0, letters - 1)}…`;
      const text = all.find((name) => name.length <= letters) ?? cut;
      if (text) found.push({ x: (start + end) / 2, y, text, op: lane.op[at] });
    });
  });
  return found;
}

/** The slice at `time`, or the nearest one within `reach` of it; -1 if there is none. */
export function sliceAt(lane, time, reach) {
  let [best, least] = [-1, Number.POSITIVE_INFINITY];
  eachInView(lane, [time - reach, time + reach], (at) => {
    const distance = Math.max(lane.start[at] - time, time - lane.end[at], 0);
    if (distance < least) [best, least] = [at, distance];
  });
  return best;
}
