// The account of the moment under the cursor: its parts, flame graph and table.
import { report } from "./data.js";
import { byId, make, showNotice, swatch } from "./dom.js";
import { Flame } from "./flame.js";
import { formatCount, formatSize } from "./format.js";
import { lastAtOrBefore, PART_LAYERS } from "./series.js";
import { LineTable } from "./table.js";
import { TOTALS_ONLY } from "./unpack.js";

function momentTitle(series, sample, when) {
  const capacity = series.view.gpu?.capacity;
  if (sample === series.chosen) when = report.at;
  const name = sample === series.peak ? "the peak" : sample === series.end ? "the end" : when;
  const stepAt = lastAtOrBefore(series.steps, sample.time);
  const [step, nextStep] = [series.steps[stepAt], series.steps[stepAt + 1]];
  const reading = series.utilisation[lastAtOrBefore(series.utilisation, sample.time - 1) + 1];
  const isExact = nextStep?.number === step?.number + 1;
  const facts = [
    name !== when && when,
    step && `step ${formatCount(step.number)}${isExact ? "" : " or later"}`,
    reading && `GPU ${reading.percent}% busy`,
  ];
  return [
    `At ${name}: ${formatSize(sample.total)}${capacity ? ` of ${formatSize(capacity)}` : ""} `,
    make("small", facts.filter(Boolean).join(" · ")),
  ];
}

function partEntries({ view }, sample) {
  const isUnknown = { context: view.noContextSize, unattributed: view.noNvml };
  const about = sample.detail === TOTALS_ONLY ? "about " : "";
  return PART_LAYERS.filter((layer) => view.gpu || layer.paint === "direct").map((layer) => {
    const size = isUnknown[layer.paint] ? "unknown" : about + formatSize(layer.of(sample));
    return make("span", swatch(layer.paint), `${layer.label} `, make("b", size));
  });
}

// The row stays at every moment, so that the flame graph does not jump under the pointer.
function roleEntries({ view }, sample) {
  if (!view.roles) return [];
  if (!sample.roles) return [make("span.hint", "Peak and End say what the tensors are for.")];
  const entries = report.roles.map((role, at) => (
    sample.roles[at] > 0 && make("span", `${role} `, make("b", formatSize(sample.roles[at])))
  )).filter(Boolean);
  return [make("span.hint", entries.length > 0 ? "Tensors:" : "No tensors."), ...entries];
}

function momentNote(sample) {
  if (sample.live === 0) return "No tensor or direct block is live at this moment.";
  return !sample.bytes && "The lines of this moment were not kept. Peak and End have them.";
}

export class Moment {
  constructor() {
    this.flame = new Flame();
    this.table = new LineTable();
  }

  show(series, sample, when) {
    byId("moment-title").replaceChildren(...momentTitle(series, sample, when));
    if (sample === this.sample) return;
    const panel = byId("moment");
    // A page that shrinks scrolls, and would move the timeline away from under the pointer.
    panel.style.minHeight = series === this.series ? `${panel.offsetHeight}px` : "";
    Object.assign(this, { series, sample });
    byId("parts").replaceChildren(...partEntries(series, sample));
    byId("roles").replaceChildren(...roleEntries(series, sample));
    showNotice("moment-note", momentNote(sample));
    this.flame.show(series, sample);
    this.table.show(series, sample);
  }
}
