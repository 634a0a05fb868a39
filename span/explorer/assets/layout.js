// Places the children of one open group in rows, with a lane between them for each value that passes through.
//
// A lane starts at a child or at the group's top border, and ends at children, at the bottom border or at both. The
// points where it crosses a border are the group's ports, which the layout of the group around it then joins up. So an
// edge runs from op to op, and yet a group is laid out again only when something in it changes.

import { addTo, greatest } from "./dom.js";

export const ENTRY = { number: "entry" };
export const EXIT = { number: "exit" };
export const HEADING = 28;

const PADDING = 16;
const GAPS = { first: 8, between: 28, last: 22, most: 48 };

/** Each child's row, from 1: as early as can be, and then just above its first user where that shortens its edges. */
function rowsOf(children, lanes) {
  const [sources, users] = [new Map(), new Map()];
  for (const { source, targets } of lanes.values()) {
    for (const target of targets) {
      addTo(sources, target, source);
      addTo(users, source, target);
    }
  }
  const rows = new Map([[ENTRY, 0]]);
  const rowOf = (item) => rows.get(item) ?? 0;
  for (const child of children) rows.set(child, greatest((sources.get(child) ?? []).map(rowOf)) + 1);
  rows.set(EXIT, greatest([...rows.values()]) + 1);
  for (const child of children.toReversed()) {
    const next = users.get(child);
    if (next && (sources.get(child) ?? []).length <= 1 && next.some((user) => user !== EXIT)) {
      rows.set(child, Math.min(...next.map(rowOf)) - 1);
    }
  }
  return rows;
}

/** A drawing and its mirror image are the same to dagre. The better one has each row in the model's order. */
function readsBackwards(graph, ranks) {
  const before = new Map();
  let balance = 0;
  for (const [name, row] of [...ranks].filter(([name]) => /^\d+$/.test(name))) {
    const { x } = graph.node(name);
    balance += Math.sign(x - (before.get(row) ?? x));
    before.set(row, x);
  }
  return balance < 0;
}

/** The open children that are drawn mirrored, since their ports then lie nearer to the lanes that reach them. */
function mirroredOf(lanes, { columnOf, passes }) {
  const gains = new Map();
  const pull = (child, port, column) => {
    const side = (port - child.width / 2) * (column - columnOf(String(child.number)));
    gains.set(child, (gains.get(child) ?? 0) - side);
  };
  for (const [key, { source, targets }] of lanes) {
    for (const target of targets) {
      const columns = [
        columnOf(source === ENTRY ? `entry ${key}` : String(source.number)),
        ...passes.get(`${key} ${target.number}`),
      ];
      if (source.open) pull(source, source.plan.exits.get(key), columns[1]);
      if (target.open) pull(target, target.plan.entries.get(key), columns.at(-2));
    }
  }
  return new Set([...gains].filter(([, gain]) => gain > 1).map(([child]) => child));
}

/** Has dagre order each row and find the columns. A lane is one line, with a fork above each row that it serves. */
function columnsOf(children, lanes, rows) {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  const ranks = new Map();
  // dagre keeps every other rank for the labels of edges.
  const ranker = (ranked) => {
    for (const name of ranked.nodes()) ranked.node(name).rank = 2 * (ranks.get(name) ?? 0);
  };
  graph.setGraph({ nodesep: 18, edgesep: 10, ranksep: 10, ranker });
  const add = (name, row, width = 1) => {
    graph.setNode(name, { width, height: 1 });
    ranks.set(name, row);
    return name;
  };
  const links = new Map();
  const link = (from, to, key) => {
    const edge = { weight: 1 };
    graph.setEdge(from, to, edge, key);
    return { to, edge };
  };
  for (const [key, { source }] of lanes) if (source === ENTRY) add(`entry ${key}`, 0);
  for (const child of children) add(String(child.number), rows.get(child), child.width);
  for (const [key, { source, targets }] of lanes) {
    let from = source === ENTRY ? `entry ${key}` : String(source.number);
    const trunk = [];
    const ordered = [...targets].sort((a, b) => rows.get(a) - rows.get(b));
    for (const target of ordered) {
      const above = rows.get(target) - 1;
      if (target !== ordered.at(-1) && above > ranks.get(from)) {
        trunk.push(link(from, add(`fork ${key} ${above}`, above), key));
        from = trunk.at(-1).to;
      }
      const to = target === EXIT ? add(`exit ${key}`, above + 1) : String(target.number);
      links.set(`${key} ${target.number}`, [...trunk, link(from, to, key)]);
    }
  }
  dagre.layout(graph, { useDynamic: false });
  const sign = readsBackwards(graph, ranks) ? -1 : 1;
  const columnOf = (name) => sign * graph.node(name).x;
  // One column for each row that a lane passes, and then that of its end.
  const passed = ({ points }) => points.slice(1, -1).flatMap(({ x }, index) => (index % 2 ? [sign * x] : []));
  const along = (steps) => steps.flatMap(({ to, edge }) => [...passed(edge), columnOf(to)]);
  return { columnOf, passes: new Map([...links].map(([name, steps]) => [name, along(steps)])) };
}

/** Where each lane is in each row, from its source's to its target's. At an open child, that is the child's port. */
function coursesOf(lanes, { columnOf, passes }, mirrored) {
  const portOf = (child, ports, key) => {
    const offset = child.open ? child.plan[ports].get(key) - child.width / 2 : 0;
    return columnOf(String(child.number)) + (mirrored.has(child) ? -offset : offset);
  };
  const courses = new Map();
  for (const [key, { source, targets }] of lanes) {
    for (const target of targets) {
      const start = source === ENTRY ? columnOf(`entry ${key}`) : portOf(source, "exits", key);
      const columns = [start, ...passes.get(`${key} ${target.number}`)];
      if (target !== EXIT) columns[columns.length - 1] = portOf(target, "entries", key);
      courses.set(`${key} ${target.number}`, { key, source, target, columns });
    }
  }
  return courses;
}

/** The top and the bottom of each row. An edge that goes far sideways gets more room to do so. */
function bandsOf(children, rows, courses) {
  const last = rows.get(EXIT);
  const [heights, swings] = [Array(last + 1).fill(0), Array(last + 1).fill(0)];
  heights[0] = HEADING;
  for (const child of children) heights[rows.get(child)] = Math.max(heights[rows.get(child)], child.height);
  for (const { source, columns } of courses.values()) {
    for (let step = 1, row = rows.get(source); step < columns.length; step++, row++) {
      swings[row] = Math.max(swings[row], Math.abs(columns[step] - columns[step - 1]));
    }
  }
  let top = 0;
  return heights.map((height, row) => {
    const band = { top, bottom: top + height };
    const gap = row === 0 ? GAPS.first : row === last - 1 ? GAPS.last : GAPS.between;
    top = band.bottom + Math.round(Math.max(gap, Math.min(Math.sqrt(swings[row]) * 2.6, gap + GAPS.most)));
    return band;
  });
}

/** A plan for a group whose children have their sizes: its own size, their places, its ports and its lanes' courses. */
export function planOf({ children, lanes }, leastWidth) {
  const rows = rowsOf(children, lanes);
  const columns = columnsOf(children, lanes, rows);
  const mirrored = mirroredOf(lanes, columns);
  const courses = coursesOf(lanes, columns, mirrored);
  const bands = bandsOf(children, rows, courses);
  const leftOf = (child) => columns.columnOf(String(child.number)) - child.width / 2;
  const taken = [
    ...children.flatMap((child) => [leftOf(child), leftOf(child) + child.width]),
    ...[...courses.values()].flatMap((course) => course.columns),
  ];
  const [left, right] = taken.length
    ? [
        -greatest(
          taken.map((x) => -x),
          -Infinity,
        ),
        greatest(taken, -Infinity),
      ]
    : [0, 0];
  const width = Math.max(right - left + 2 * PADDING, leastWidth);
  const shift = (width - left - right) / 2;
  const [entries, exits] = [new Map(), new Map()];
  for (const course of courses.values()) {
    const first = rows.get(course.source);
    course.stops = course.columns.map((x, step) => ({ x: x + shift, ...bands[first + step] }));
    if (course.source === ENTRY) entries.set(course.key, course.stops[0].x);
    if (course.target === EXIT) exits.set(course.key, course.stops.at(-1).x);
  }
  const places = children.map((child) => ({ x: leftOf(child) + shift, y: bands[rows.get(child)].top }));
  return { width, height: bands.at(-1).bottom, places, entries, exits, courses, mirrored };
}
