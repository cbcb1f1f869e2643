// The job's scopes. Each leads to its peak on the timeline.
import { deviceName, fullPlace, processes, report, shortPlace, siteOf, views } from "./data.js";
import { byId, make, makeButton, showNotice } from "./dom.js";
import { formatCount, formatSize } from "./format.js";

function figureCells([bytes, number]) {
  const place = make("code.place", bytes > 0 && shortPlace(siteOf(number)));
  place.title = fullPlace(siteOf(number));
  return [make("td.number", formatSize(bytes)), make("td", place)];
}

export function showScopes(goTo) {
  byId("scopes").hidden = report.scopes.length === 0;
  byId("scope-rows").replaceChildren(...report.scopes.map((scope) => {
    const view = views[scope.view];
    return make(
      "tr",
      make("td", makeButton("", () => goTo(view, scope.time), scope.name)),
      make("td.number", formatCount(scope.count)),
      figureCells(scope.peak),
      figureCells(scope.left),
      make("td", deviceName(view), processes.length > 1 && `, ${view.process.label}`),
    );
  }));
  const more = report.scopeCount - report.scopes.length;
  showNotice("scopes-note", more > 0 && `${formatCount(more)} smaller scopes are left out.`);
}
