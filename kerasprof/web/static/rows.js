// Which rows of a table are listed, and in what order.

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** Gives each row its `parent` and `children`, from the depths of a tree. Returns the top rows. */
export function linked(rows) {
  const above = [{ children: [] }];
  for (const row of rows) {
    const depth = row.depth ?? 1;
    row.children = [];
    row.parent = depth > 1 ? above[depth - 1] : null;
    above[depth - 1].children.push(row);
    above[depth] = row;
  }
  return above[0].children;
}

export function nameOf(row) {
  return row.path ?? row.cells[0];
}

/** What is unknown goes last, whichever way the rest is sorted. */
function comparison({ index, isText }, descending) {
  const sign = descending ? -1 : 1;
  if (isText) return (a, b) => sign * byName(a.cells[index], b.cells[index]);
  return (a, b) => {
    const [first, second] = [a.values[index], b.values[index]];
    if (first === null || second === null) return (first === null) - (second === null);
    return sign * (first - second);
  };
}

/** The rows that have `search` in a column of text, with those that lead to them. */
function matching(rows, columns, search) {
  const words = columns.filter((column) => column.isText);
  const kept = new Set();
  for (const row of rows) {
    const texts = [nameOf(row), ...words.map((column) => row.cells[column.index])];
    if (!texts.some((text) => text.toLowerCase().includes(search))) continue;
    for (let one = row; one && !kept.has(one); one = one.parent) kept.add(one);
  }
  return kept;
}

export function listed(rows, tops, columns, state, isOpen) {
  const search = state.search.trim().toLowerCase();
  const kept = search ? matching(rows, columns, search) : null;
  const column = columns.find((one) => one.key === state.sortBy);
  const order = column && comparison(column, state.descending);
  const found = [];
  const walk = (siblings) => {
    for (const row of order ? [...siblings].sort(order) : siblings) {
      if (kept && !kept.has(row)) continue;
      found.push(row);
      if (isOpen(row)) walk(row.children);
    }
  };
  walk(tops);
  return found;
}
