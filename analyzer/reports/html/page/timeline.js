// The timeline's state and controls: what it stacks, its zoom and its cursor.
import { deviceName, processes, report } from "./data.js";
import { byId, make, showNotice, swatch } from "./dom.js";
import { formatSize, formatTime } from "./format.js";
import { showMarks } from "./marks.js";
import { makeScale, paintTimeline } from "./plot.js";
import { lastAtOrBefore } from "./series.js";

const NARROWEST_US = 20;
const DRAG_PIXELS = 5;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function viewNote(series) {
  const { view } = series;
  if (!view.replayed) {
    return [
      "To keep this file small, this process has its lines at the peak and the end only. " +
      "For every moment, report on it alone: ",
      make("code", `vramtrace report TRACE/${view.process.folder} --html FILE`),
    ];
  }
  if (series.lost.length === 0) return [];
  return [
    "Some events were dropped under the size cap, or damaged. That stretch shows the highest " +
    "memory of each interval, and has its lines at the peak only.",
  ];
}

function loopRange(steps, [first, last]) {
  if (steps.length < 2) return null;
  const [start, end] = [steps[0], steps.at(-1)];
  const margin = (end.time - start.time) * Math.max(0.06, 1.5 / (end.number - start.number));
  const range = [Math.max(first, start.time - margin), Math.min(last, end.time + margin)];
  return range[1] - range[0] >= NARROWEST_US ? range : null;
}

export class Timeline {
  // `onMoment` gets the series, the sample under the cursor and its time as text.
  constructor(onMoment) {
    this.onMoment = onMoment;
    this.plot = byId("plot");
    this.stacking = "line";
    this.listenToButtons();
    this.listenToPointer();
    this.plot.addEventListener("keydown", (event) => this.pressKey(event));
    new globalThis.ResizeObserver(() => {
      if (this.series && this.plot.clientWidth !== this.width) this.paint();
    }).observe(byId("view"));
  }

  show(series) {
    const { view, samples, opening } = series;
    this.series = series;
    const [first, last] = [samples[0].time, samples.at(-1).time];
    const margin = Math.max((last - first) / 100, NARROWEST_US);
    this.whole = [Math.max(0, first - margin), last + margin];
    this.loop = loopRange(series.steps, this.whole);
    // Loading often takes far longer than a short trial's loop, which would be a sliver.
    const [from, to] = this.loop ?? this.whole;
    const isSliver = to - from < (last - first) / 4 && opening.time >= from && opening.time <= to;
    this.range = isSliver ? this.loop : this.whole;
    byId("zoom-loop").hidden = !this.loop;
    this.held = { sample: opening, time: opening.time };
    byId("to-chosen").hidden = !series.chosen;
    byId("to-chosen").textContent = report.at;
    const facts = [
      processes.length > 1 && view.process.label,
      view.gpu && `cuda:${view.gpu.ordinal}`,
      view.gpu?.name,
      `pid ${view.process.pid} on ${view.process.host}`,
    ];
    byId("view-title").replaceChildren(
      `${deviceName(view)} `,
      make("small", facts.filter((fact) => fact && fact !== `pid ${view.process.pid}`).join(" · ")),
    );
    showNotice("view-note", ...viewNote(series));
    this.paint();
  }

  paint() {
    const { series } = this;
    const stacking = series.view.replayed ? this.stacking : "part";
    const layers = series.layers[stacking];
    byId("by-line").disabled = !series.view.replayed;
    for (const way of ["line", "part"]) byId(`by-${way}`).ariaPressed = way === stacking;
    byId("zoom-reset").ariaPressed = this.range[1] - this.range[0] >= this.whole[1] - this.whole[0];
    byId("legend").replaceChildren(
      ...layers.map((layer) => make("span", swatch(layer.paint), layer.label)),
    );
    this.width = this.plot.clientWidth;
    this.scale = makeScale(this.width, ...this.range);
    this.shown = paintTimeline(this.plot.querySelector("canvas"), series, layers, this.scale);
    showMarks(series, this.scale, (mark) => this.holdMark(mark));
    const [from, to] = this.range.map((time) => formatTime(time, this.scale.perPixel * 10));
    byId("range").textContent = `${from} to ${to}.`;
    this.plot.setAttribute("aria-valuemin", 0);
    this.plot.setAttribute("aria-valuemax", series.samples.length - 1);
    this.moveCursor(this.held);
  }

  moveCursor({ sample, time }) {
    const x = this.scale.x(time);
    byId("cursor").hidden = x < this.scale.left || x > this.scale.right;
    byId("cursor").style.left = `${x}px`;
    const when = formatTime(sample.time, this.scale.perPixel);
    this.plot.setAttribute("aria-valuenow", sample.index);
    this.plot.setAttribute("aria-valuetext", `${formatSize(sample.total)} at ${when}`);
    this.onMoment(this.series, sample, when);
  }

  // Pans if the moment is out of sight.
  hold(sample, time = sample.time) {
    this.held = { sample, time };
    const [from, to] = this.range;
    if (time >= from && time <= to) this.moveCursor(this.held);
    else this.setRange(time - (to - from) / 2, to - from);
  }

  holdMark({ sample, time }) {
    const { samples } = this.series;
    this.hold(sample ?? samples[Math.max(0, lastAtOrBefore(samples, time))], time);
  }

  setRange(from, length) {
    const [first, last] = this.whole;
    length = clamp(length, NARROWEST_US, last - first);
    from = clamp(from, first, last - length);
    this.range = [from, from + length];
    this.paint();
  }

  zoom(factor, around = clamp(this.held.time, ...this.range)) {
    const [from, to] = this.range;
    factor = Math.min(factor, (to - from) / NARROWEST_US);
    this.setRange(around - (around - from) / factor, (to - from) / factor);
  }

  fit() {
    this.setRange(0, Infinity);
  }

  momentAt(x) {
    const time = this.scale.time(x);
    const { samples } = this.series;
    const sample = this.shown[Math.floor(x - this.scale.left)];
    if (sample) return { sample, time };
    const nearest = time < samples[0].time ? samples[0] : samples.at(-1);
    return { sample: nearest, time: nearest.time };
  }

  step(direction, isLong) {
    const { samples } = this.series;
    const next = this.held.sample.index + direction;
    const far = lastAtOrBefore(samples, this.held.time + direction * this.scale.perPixel * 50);
    const index = !isLong ? next : direction > 0 ? Math.max(next, far) : Math.min(next, far);
    this.hold(samples[clamp(index, 0, samples.length - 1)]);
  }

  pressKey(event) {
    const action = {
      "ArrowLeft": () => this.step(-1, event.shiftKey),
      "ArrowRight": () => this.step(1, event.shiftKey),
      "Home": () => this.hold(this.series.samples[0]),
      "End": () => this.hold(this.series.end),
      "p": () => this.hold(this.series.peak),
      "+": () => this.zoom(2),
      "=": () => this.zoom(2),
      "-": () => this.zoom(0.5),
      "0": () => this.fit(),
    }[event.key === "P" ? "p" : event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  listenToButtons() {
    const stackBy = (way) => {
      this.stacking = way;
      this.paint();
    };
    const actions = {
      "by-line": () => stackBy("line"),
      "by-part": () => stackBy("part"),
      "to-peak": () => this.hold(this.series.peak),
      "to-end": () => this.hold(this.series.end),
      "to-chosen": () => this.hold(this.series.chosen),
      "zoom-in": () => this.zoom(2),
      "zoom-out": () => this.zoom(0.5),
      "zoom-loop": () => this.setRange(this.loop[0], this.loop[1] - this.loop[0]),
      "zoom-reset": () => this.fit(),
    };
    for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  }

  listenToPointer() {
    const { plot } = this;
    const brush = byId("brush");
    const xOf = (event) =>
      clamp(
        event.clientX - plot.getBoundingClientRect().left,
        this.scale.left,
        this.scale.right - 1,
      );
    let start = null;
    const endDrag = () => {
      start = null;
      brush.hidden = true;
    };
    plot.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      start = xOf(event);
      plot.setPointerCapture(event.pointerId);
    });
    plot.addEventListener("pointermove", (event) => {
      const x = xOf(event);
      this.moveCursor(this.momentAt(x));
      brush.hidden = start === null || Math.abs(x - start) < DRAG_PIXELS;
      brush.style.left = `${Math.min(x, start)}px`;
      brush.style.width = `${Math.abs(x - start)}px`;
    });
    plot.addEventListener("pointerup", (event) => {
      if (start === null) return;
      const x = xOf(event);
      const { sample, time } = this.momentAt(x);
      const width = Math.abs(x - start);
      if (width < DRAG_PIXELS) this.hold(sample, time);
      else this.setRange(this.scale.time(Math.min(x, start)), width * this.scale.perPixel);
      endDrag();
    });
    plot.addEventListener("pointercancel", endDrag);
    plot.addEventListener("pointerleave", () => this.moveCursor(this.held));
    plot.addEventListener("dblclick", () => this.fit());
    // A plain turn of the wheel must still scroll the page.
    plot.addEventListener("wheel", (event) => {
      const [from, to] = this.range;
      if (event.ctrlKey || event.metaKey) {
        this.zoom(2 ** (clamp(-event.deltaY, -100, 100) / 150), this.scale.time(xOf(event)));
      } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        this.setRange(from + event.deltaX * this.scale.perPixel, to - from);
      } else return;
      event.preventDefault();
    }, { passive: false });
  }
}
