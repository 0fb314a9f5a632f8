// Lays a directed graph out in columns, so that its edges run from left to right and around its nodes.

/** @typedef {{from: string, to: string}} Edge */
/** @typedef {{column: number, row: number}} Place */

/**
 * An edge's path is the places that it passes, from left to right. One that closes a cycle `isReversed`.
 * @template {Edge} E
 * @param {E[]} edges
 */
export function layOut(edges) {
  const { order, reversed } = breakCycles(edges);
  /** @param {E} edge */
  const ends = (edge) => (reversed.has(edge) ? [edge.to, edge.from] : [edge.from, edge.to]);

  /** @type {Map<string, Place>} */
  const places = new Map();
  /** @param {string} node */
  const placeOf = (node) => places.get(node) ?? { column: -1, row: 0 };
  for (const node of order) {
    const sources = edges.map(ends).filter(([from, to]) => to === node && from !== node);
    places.set(node, { column: Math.max(-1, ...sources.map(([from]) => placeOf(from).column)) + 1, row: 0 });
  }

  // An edge has a place of its own in each column that it crosses.
  const paths = edges.map((edge) => {
    const [first, last] = ends(edge).map(placeOf);
    const length = Math.max(0, last.column - first.column - 1);
    const crossed = Array.from({ length }, (_, index) => ({ column: first.column + index + 1, row: 0 }));
    return { edge, isReversed: reversed.has(edge), path: [first, ...crossed, last] };
  });
  return { places, paths, ...assignRows(paths.map(({ path }) => path)) };
}

/**
 * Gives the nodes in an order in which every edge leads onward, but for those in `reversed`.
 * @param {Edge[]} edges
 */
function breakCycles(edges) {
  const [seen, above, reversed] = [new Set(), new Set(), new Set()];
  /** @type {string[]} */
  const order = [];
  /** @param {string} node */
  const visit = (node) => {
    if (seen.has(node)) return;
    seen.add(node);
    above.add(node);
    for (const edge of edges.filter(({ from }) => from === node)) {
      if (above.has(edge.to)) reversed.add(edge);
      else visit(edge.to);
    }
    above.delete(node);
    order.unshift(node);
  };
  // Starting from those that nobody calls keeps the first call of a cycle pointing onward.
  const starts = edges.map(({ from }) => from);
  [...starts.filter((node) => edges.every(({ to }) => to !== node)), ...starts].forEach(visit);
  return { order, reversed };
}

/** Sorts each column by the rows that lead to it, which avoids most crossings. @param {Place[][]} paths */
function assignRows(paths) {
  const all = [...new Set(paths.flat())];
  const columnCount = Math.max(0, ...all.map(({ column }) => column + 1));
  const columns = Array.from({ length: columnCount }, (_, at) => all.filter(({ column }) => column === at));
  const rowCount = Math.max(0, ...columns.map((column) => column.length));
  /** @param {Place} place */
  const meanRowBefore = (place) => {
    const rows = paths.flatMap((path) => path[path.indexOf(place) - 1]?.row ?? []);
    return rows.reduce((a, b) => a + b, 0) / (rows.length || 1);
  };
  for (const column of columns) {
    column.sort((a, b) => meanRowBefore(a) - meanRowBefore(b));
    column.forEach((place, index) => (place.row = index + (rowCount - column.length) / 2));
  }
  return { columnCount, rowCount };
}
