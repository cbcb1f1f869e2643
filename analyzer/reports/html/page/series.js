// One view's samples, and the layers that its timeline stacks.
import { lineOf, NO_SITE, report, shortPlace, stackOf } from "./data.js";
import { unpackSamples } from "./unpack.js";

const COLOURED_LINES = 7;
const REST_OF_LINE = 1; // Column::Kind.
const SMALLER_STACKS = { ...NO_SITE, place: "(smaller stacks)" };

const partLayer = (part, label = part) => ({ label, paint: part, of: (sample) => sample[part] });

// From the bottom up.
export const PART_LAYERS = [
  partLayer("context"),
  partLayer("unattributed"),
  partLayer("direct"),
  partLayer("tensor", "tensors"),
  partLayer("cached"),
];

export function sumColumns(values, columns) {
  let sum = 0;
  if (values) { for (const column of columns) sum += values[column.index]; }
  return sum;
}

export function pairsOf(list) {
  return Array.from({ length: list.length / 2 }, (_, at) => list.slice(2 * at, 2 * at + 2));
}

// The index of the last item at or before `time`, or -1.
export function lastAtOrBefore(items, time) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (items[middle].time <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

function readColumns(view) {
  return Array.from({ length: view.columns.length / 3 }, (_, index) => {
    const [number, frame, kind] = view.columns.slice(3 * index, 3 * index + 3);
    const line = lineOf(number);
    let stack = frame === 0 ? [line.site] : stackOf(frame);
    if (kind === REST_OF_LINE) stack = [SMALLER_STACKS, line.site];
    return { index, line, stack };
  });
}

// The lines that ever held the most get a colour each.
function groupByLine(columns, samples) {
  const groups = new Map();
  for (const column of columns) {
    if (!groups.has(column.line)) groups.set(column.line, { ...column.line, columns: [] });
    column.group = groups.get(column.line);
    column.group.columns.push(column);
  }
  const lines = [...groups.values()];
  const known = samples.filter((sample) => sample.bytes);
  const rows = new Map();
  for (const { site } of lines) rows.set(site, (rows.get(site) ?? 0) + 1);
  for (const line of lines) {
    // Where rows share a line of the user's, the library's tells them apart.
    const showsLibrary = line.via && rows.get(line.site) > 1;
    line.shown = showsLibrary ? line.via : line.site;
    line.remark = showsLibrary
      ? ` under ${shortPlace(line.site)}`
      : line.via
      ? ` via ${shortPlace(line.via)}`
      : "";
    const sizes = known.map((sample) => sumColumns(sample.bytes, line.columns));
    const travel = sizes.reduce((sum, size, at) => sum + Math.abs(size - (sizes[at - 1] ?? 0)), 0);
    line.most = sizes.reduce((most, size) => Math.max(most, size), 0);
    line.swings = Math.round(travel / line.most);
    line.firstSeen = sizes.findIndex((size) => size > 0);
  }
  lines.sort((a, b) => b.most - a.most);
  const named = lines.filter((line) => !line.isRest && line.most > 0);
  for (const line of lines) line.paint = "other";
  named.slice(0, COLOURED_LINES).forEach((line, place) => line.paint = `line-${place + 1}`);
  return lines;
}

function lineLayers(lines) {
  const layerOf = (label, paint, columns) => (
    { label, paint, of: (sample) => sumColumns(sample.bytes, columns) }
  );
  const label = (line) => shortPlace(line.shown) + line.remark;
  const others = lines.filter((line) => line.paint === "other");
  // Steady lines go at the bottom, where the swings of others do not bend them.
  const coloured = lines.filter((line) => line.paint !== "other")
    .sort((a, b) => Math.max(a.swings, 3) - Math.max(b.swings, 3) || a.firstSeen - b.firstSeen);
  const [context, unattributed, , , cached] = PART_LAYERS;
  return [
    context,
    unattributed,
    ...coloured.map((line) => (
      { ...layerOf(label(line), line.paint, line.columns), source: line.shown.source }
    )),
    layerOf("other lines", "other", others.flatMap((line) => line.columns)),
    { label: "lines not kept", paint: "unknown", of: (sample) => sample.bytes ? 0 : sample.live },
    cached,
  ];
}

export function makeSeries(view) {
  const columns = readColumns(view);
  const samples = unpackSamples(view.samples, columns.length);
  const lines = groupByLine(columns, samples);
  const isUsed = (layer) => samples.some((sample) => layer.of(sample) > 0);
  // In the order of Report::Moment.
  const moments = view.moments.map((index) => samples[index]);
  view.roles?.forEach((roles, at) => moments[at].roles = roles);
  return {
    view,
    samples,
    columns,
    lines,
    peak: moments[0],
    end: moments[1],
    chosen: moments[2],
    opening: moments[report.moment] ?? moments[0],
    layers: { line: lineLayers(lines).filter(isUsed), part: PART_LAYERS.filter(isUsed) },
    utilisation: pairsOf(view.utilisation).map(([time, percent]) => ({ time, percent })),
    steps: pairsOf(view.steps).map(([number, time]) => ({ number, time })),
    lost: pairsOf(view.lost),
  };
}
