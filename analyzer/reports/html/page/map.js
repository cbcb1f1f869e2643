// Processes by GPUs, a grid for each host. A healthy job is a diagonal; a stray context is off it.
import { deviceName, views } from "./data.js";
import { byId, describe, enableArrowKeys, make, makeButton, makeTabStop } from "./dom.js";
import { SEVERITY_SIGNS } from "./findings.js";
import { formatSize } from "./format.js";

// With more, cells become small squares.
const MOST_ROOMY_ROWS = 24;
const MOST_ROOMY_COLUMNS = 10;
const MOST_GRID_ROWS = 32;
const PINNED_COLUMN = Infinity;

const cells = new Map();
const columnOf = (view) => view.gpu?.index ?? PINNED_COLUMN;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

function placed(element, row, column) {
  element.style.gridArea = `${row + 2} / ${column + 2}`;
  return element;
}

const problemOf = (view) => view.findings.find((finding) => finding.severity !== "note");

function makeCell(view, compact, largest, choose) {
  const problem = problemOf(view);
  const cell = makeButton(".cell", () => choose(view));
  cell.tabIndex = -1;
  cell.classList.toggle("stray", Boolean(view.stray));
  cell.style.setProperty("--fill", view.bytes / largest);
  const sign = problem && !view.stray && SEVERITY_SIGNS[problem.severity];
  if (!compact) cell.append(make("b", formatSize(view.bytes)), view.stray ? "stray" : sign || "");
  else if (sign) cell.classList.add("flagged");
  const what = `${view.process.label}, ${deviceName(view)}: ${formatSize(view.bytes)} at the peak`;
  describe(cell, [what, ...view.findings.slice(0, 3).map((one) => one.summary)].join("\n"));
  cells.set(view, cell);
  return cell;
}

function hostGrid(host, hostViews, compact, cellOf) {
  const columns = [...new Set(hostViews.map(columnOf))].sort((a, b) => a - b);
  const rows = [...groupBy(hostViews, (view) => view.process)];
  const grid = make("div.grid");
  grid.style.setProperty("--columns", columns.length);
  grid.style.setProperty("--rows", rows.length);
  columns.forEach((column, at) => {
    const [short, long] = column === PINNED_COLUMN ? ["P", "Pinned"] : [column, `GPU ${column}`];
    grid.append(placed(make("span.column", `${compact ? short : long}`), -1, at));
  });
  grid.append(make("div.lattice"));
  rows.forEach(([process, own], row) => {
    if (!compact) grid.append(placed(make("span.row", process.label), row, -1));
    for (const view of own) grid.append(placed(cellOf(view), row, columns.indexOf(columnOf(view))));
  });
  const last = rows.length > 1 ? `–${rows.at(-1)[0].label.split(" ")[1]}` : "";
  return make("div.host", make("h3", host), compact && make("p", rows[0][0].label + last), grid);
}

// A host with very many processes gets several grids side by side.
function hostGrids(host, hostViews, compact, cellOf) {
  const rows = [...groupBy(hostViews, (view) => view.process).values()];
  const parts = groupBy(rows.keys(), (row) => Math.floor(row / MOST_GRID_ROWS));
  return [...parts.values()].map((part) => (
    hostGrid(host, part.flatMap((row) => rows[row]), compact, cellOf)
  ));
}

function showKey(compact) {
  const entry = (kind, text) => make("span", make(`i.swatch.cell${kind}`), text);
  const strays = views.filter((view) => view.stray).length;
  const isFlagged = views.some((view) => !view.stray && problemOf(view));
  byId("map-key").append(make(
    "div.key",
    compact && make("span", "Rows are processes, columns GPUs."),
    entry("", "context in use"),
    strays > 0 && entry(".stray", `stray context (${strays})`),
    isFlagged && (compact ? entry(".flagged", "has a finding") : make("span", "✖ ▲ has a finding")),
  ));
}

export function showMap(choose) {
  const compact = groupBy(views, (view) => view.process).size > MOST_ROOMY_ROWS ||
    groupBy(views, columnOf).size > MOST_ROOMY_COLUMNS;
  const largest = views.reduce((most, view) => Math.max(most, view.bytes), 1);
  const cellOf = (view) => makeCell(view, compact, largest, choose);
  // Hosts with a stray context come first, or one among hundreds would be out of sight.
  const hasStray = ([, own]) => Number(own.some((view) => view.stray));
  const hosts = [...groupBy(views, (view) => view.process.host)];
  if (compact) hosts.sort((a, b) => hasStray(b) - hasStray(a));
  byId("map").classList.toggle("compact", compact);
  byId("map").append(...hosts.flatMap(([host, own]) => hostGrids(host, own, compact, cellOf)));
  showKey(compact);
  enableArrowKeys(byId("map"));
}

export function markOnMap(view) {
  byId("map").querySelector("[aria-current]")?.removeAttribute("aria-current");
  cells.get(view).setAttribute("aria-current", "true");
  makeTabStop(byId("map"), cells.get(view));
}
