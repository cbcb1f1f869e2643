// The lines that hold memory at one moment, sortable by any column.
import { fullPlace, shortPlace } from "./data.js";
import { byId, make, makeButton, swatch } from "./dom.js";
import { formatCount, formatShare, formatSize } from "./format.js";
import { sumColumns } from "./series.js";

const byText = new Intl.Collator("en", { numeric: true }).compare;

function shareCell(row) {
  const cell = make("td.number.share", formatShare(row.bytes, row.live));
  cell.style.setProperty("--fill", row.bytes / row.live);
  return cell;
}

function placeCell({ shown: site, remark, paint }) {
  const name = shortPlace(site);
  const place = make("code.place", make("span.folder", site.place.slice(0, -name.length)), name);
  place.title = fullPlace(site);
  return make(
    "td",
    swatch(paint),
    place,
    make("span.hint", site.name && ` in ${site.name}`, remark),
  );
}

const numberColumn = (title, key, format) => (
  { title, key, isNumber: true, cell: (row) => make("td.number", format(row[key])) }
);

const TABLE_COLUMNS = [
  numberColumn("Live", "bytes", formatSize),
  { title: "Share", key: "bytes", isNumber: true, cell: shareCell },
  numberColumn("Blocks", "blocks", formatCount),
  numberColumn("Each", "each", formatSize),
  { title: "Line", key: "place", cell: placeCell },
  { title: "Source", key: "source", cell: (row) => make("td", make("code", row.source)) },
];

export class LineTable {
  constructor() {
    this.element = byId("lines");
    this.headers = TABLE_COLUMNS.map((column) => {
      const button = makeButton("", () => this.sortBy(column), column.title);
      return make(column.isNumber ? "th.number" : "th", button);
    });
    this.element.tHead.append(make("tr", this.headers));
    this.rows = [];
    this.sortBy(TABLE_COLUMNS[0]);
  }

  sortBy(column) {
    this.descending = column === this.column ? !this.descending : Boolean(column.isNumber);
    this.column = column;
    const order = this.descending ? "descending" : "ascending";
    this.headers.forEach((header, at) => {
      header.setAttribute("aria-sort", TABLE_COLUMNS[at] === column ? order : "none");
    });
    this.fill();
  }

  show(series, sample) {
    this.rows = series.lines.map((line) => {
      const bytes = sumColumns(sample.bytes, line.columns);
      const blocks = sumColumns(sample.blocks, line.columns);
      return { ...line, ...line.shown, bytes, blocks, each: bytes / blocks, live: sample.live };
    }).filter((row) => row.blocks > 0);
    this.fill();
  }

  fill() {
    const { key, isNumber } = this.column;
    const compare = (a, b) => isNumber ? a[key] - b[key] : byText(a[key], b[key]);
    this.rows.sort((a, b) => this.descending ? compare(b, a) : compare(a, b));
    this.element.hidden = this.rows.length === 0;
    this.element.tBodies[0].replaceChildren(
      ...this.rows.map((row) => make("tr", TABLE_COLUMNS.map((column) => column.cell(row)))),
    );
  }
}
