// The findings, whatever their kind, and the warnings.
import { fullPlace, report, siteOf, views } from "./data.js";
import { byId, make, makeButton } from "./dom.js";

const OPEN_FINDINGS = 4;
const OPEN_OTHER_SITES = 3;

// A shape for each, since colour alone must tell nothing.
export const SEVERITY_SIGNS = { error: "✖", warning: "▲", note: "●" };

// A line must not break between a number and its unit.
const keepUnits = (text) => text.replace(/(\d) (?=([KMGT]iB|B|[um]?s|min)\b)/g, "$1\u00a0");

function siteRow(number, label) {
  const site = siteOf(number);
  const row = make(
    "li",
    label && `${label} `,
    make("code.place", fullPlace(site)),
    site.source && make("code.quote", site.source),
  );
  row.classList.toggle("own", site.isUser);
  return row;
}

const foldedList = (title, rows) => make("details", make("summary", title), make("ul.sites", rows));

function blamedLine(finding) {
  const site = siteOf(finding.site);
  return make(
    "div.blamed",
    make("p", make("code.place", fullPlace(site)), finding.remark && ` (${finding.remark})`),
    site.source && make("pre", site.source),
    finding.route && make("p.hint", "via ", make("code", finding.route)),
    finding.routeSource && make("pre", finding.routeSource),
  );
}

function keeperBlock(keeper) {
  return make(
    "div.keeper",
    make("p", make("b", "Kept by "), keeper.text),
    keeper.site !== 0 && blamedLine(keeper),
    make("ul.sites", keeper.rivals.map((site) => siteRow(site, "or at"))),
  );
}

function heldTable(rows) {
  const cells = (
    [size, label, where],
  ) => [make("td", size), make("td", label), make("td.hint", where)];
  return make("table.held", make("tbody", rows.map((row) => make("tr", cells(row)))));
}

function findingBody(finding, showView) {
  const view = views.find((one) => one.replayed && one.findings.includes(finding)) ??
    views.find((one) => one.findings.includes(finding));
  const others = finding.others.map((site) => siteRow(site, `${finding.otherLabel}:`));
  const folded = others.splice(OPEN_OTHER_SITES);
  const imports = finding.imports.map((site) => siteRow(site, "Imported by"));
  const stack = finding.stack.map((site) => siteRow(site));
  return make(
    "div.body",
    make(
      "div",
      finding.keeper && keeperBlock(finding.keeper),
      finding.site !== 0 && blamedLine(finding),
      make("p.evidence", keepUnits([finding.caveat, ...finding.details].join(" ").trim())),
      finding.held.length > 0 && heldTable(finding.held),
      make("ul.sequel", finding.sequel.map((text) => make("li", keepUnits(text)))),
      make("ul.sites", imports, others),
      folded.length > 0 && foldedList(`${folded.length} more lines`, folded),
    ),
    make(
      "div",
      finding.fix && make("p.fix", make("b", "Fix: "), finding.fix),
      view && makeButton(".show", () => showView(view), "Show on the timeline"),
    ),
    stack.length > 0 && foldedList(`Stack (${stack.length}), innermost first`, stack),
  );
}

function findingCard(finding, place, showView) {
  const badge = make("span.badge", `${SEVERITY_SIGNS[finding.severity]} ${finding.severity}`);
  const card = make(
    `details.card.finding.${finding.severity}`,
    make("summary", badge, make("h2", finding.summary), make("code.kind", finding.kind)),
    findingBody(finding, showView),
  );
  card.open = place < OPEN_FINDINGS && (finding.severity !== "note" || place === 0);
  return card;
}

function moreText(count, shown) {
  return count > shown.length ? [`… and ${count - shown.length} more; --json has all.`] : [];
}

export function showFindings(showView) {
  byId("findings").append(
    ...report.findings.map((finding, place) => findingCard(finding, place, showView)),
    ...moreText(report.findingCount, report.findings),
  );
  const warnings = [...report.warnings, ...moreText(report.warningCount, report.warnings)];
  byId("warnings").hidden = warnings.length === 0;
  byId("warnings").querySelector("ul").append(...warnings.map((text) => make("li", text)));
}
