// Puts the page together.
import { report, views } from "./data.js";
import { byId, make } from "./dom.js";
import { showFindings } from "./findings.js";
import { formatCount } from "./format.js";
import { markOnMap, showMap } from "./map.js";
import { Moment } from "./moment.js";
import { showScopes } from "./scopes.js";
import { makeSeries } from "./series.js";
import { Timeline } from "./timeline.js";

const moment = new Moment();
const timeline = new Timeline((...under) => moment.show(...under));

function chooseView(view) {
  markOnMap(view);
  timeline.show(makeSeries(view));
}

function goToView(view) {
  chooseView(view);
  byId("view").scrollIntoView();
  byId("plot").focus({ preventScroll: true });
}

// A stray context's timeline is flat, and the map shows it already.
function firstView() {
  const weight = (view) => view.replayed ? view.bytes * (view.stray ? 0.01 : 1) : 0;
  const hasProblem = (view) => !view.stray && view.findings[0]?.severity === "error";
  const troubled = views.filter((view) => view.replayed && hasProblem(view));
  return (troubled.length > 0 ? troubled : views).reduce((a, b) => weight(b) > weight(a) ? b : a);
}

function setTheme(isDark) {
  globalThis.document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light" : "Dark";
  if (timeline.series) timeline.paint();
}

function followTheme() {
  const system = globalThis.matchMedia("(prefers-color-scheme: dark)");
  system.addEventListener("change", () => setTheme(system.matches));
  byId("theme").addEventListener("click", () => {
    setTheme(globalThis.document.documentElement.dataset.theme !== "dark");
  });
  setTheme(system.matches);
}

function showHeading() {
  globalThis.document.title = `vramtrace: ${report.headline}`;
  byId("headline").textContent = report.headline;
  byId("simulated").hidden = !report.simulated;
  if (report.events === 0) return;
  const suppressed = report.suppressed > 0 ? `, findings suppressed: ${report.suppressed}` : "";
  byId("job").append(
    `${formatCount(report.events)} events${suppressed}  `,
    make("code", report.command.replace(/^\S*\//, "")),
  );
}

followTheme();
showHeading();
showFindings(goToView);
showScopes((view, time) => {
  goToView(view);
  timeline.holdMark({ time });
});
if (views.length > 0) {
  for (const id of ["view", "moment"]) byId(id).hidden = false;
  byId("map-section").hidden = views.length === 1;
  showMap(chooseView);
  chooseView(firstView());
}
