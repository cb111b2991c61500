// Fits the page's tables and figures to the window or to paper, and works their controls.
// A figure's `layout.meta` says how it may be rearranged: see `Arrangement` in panels.py.
"use strict";

const PAPER = { width: 900, height: 1180 }; // in pixels: what a sheet leaves for a figure
const LEAST_SCALE = 0.6; // Below it, a figure of fixed size scrolls sideways.
const PANELS_AT_ONCE = 24;

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const onPaper = () => document.body.classList.contains("paper");
const chunks = (items, size) =>
  Array.from({ length: Math.ceil(items.length / size) }, (_, i) => items.slice(i * size, (i + 1) * size));

// Tables

const wholeTables = new Map(all(".table").map((box) => [box, box.firstElementChild]));

/** A table that is too wide becomes several, each with the first column and some of the others. */
function fitTable(box) {
  const table = wholeTables.get(box);
  if (box.firstElementChild !== table) box.replaceChildren(table);
  if (!box.clientWidth || table.offsetWidth <= box.clientWidth) return;
  const [first, ...widths] = [...table.rows[0].cells].map((cell) => cell.offsetWidth + 1);
  const blocks = [];
  let room = 0;
  widths.forEach((width, i) => {
    if (width > room) {
      blocks.push([0]);
      room = box.clientWidth - first;
    }
    blocks.at(-1).push(i + 1);
    room -= width;
  });
  const parts = blocks.map((columns) => {
    const part = table.cloneNode(true);
    for (const row of [...part.rows]) {
      row.replaceChildren(...columns.map((i) => row.cells[i]));
      if ([...row.cells].slice(1).every((cell) => !cell.textContent)) row.remove();
    }
    return part;
  });
  box.replaceChildren(...parts);
}

// Panels. Each is {traces, x, y, annotations, log, group}, free of its place in a figure.

/** None, if the figure is no grid, or has gained a title or marks that could lose their places. */
function panelsOf({ data, layout }) {
  const { panels = [], note } = layout.meta ?? {};
  const hasMarks = layout.shapes?.length || layout.annotations?.some((own) => !own.xref?.endsWith(" domain"));
  if (hasMarks || (layout.title?.text && !note)) return [];
  return panels.map(({ number, log, x, y }) => ({
    traces: data.filter((trace) => (trace.xaxis ?? "x") === `x${number}`),
    x: { ...layout[`xaxis${number}`], ...x },
    y: { ...layout[`yaxis${number}`], ...y },
    annotations: (layout.annotations ?? []).filter((note) => note.xref === `x${number} domain`),
    group: layout[`yaxis${number}`].matches ?? `y${number}`, // those that share a y axis
    log,
  }));
}

function onScale(panel, isLog) {
  const changed = { ...panel };
  for (const letter of panel.log ?? "") {
    const { range, type, nticks, tickformat, minor, ...axis } = panel[letter];
    changed[letter] = { ...axis, ...(isLog ? LOG_AXIS : { type: "linear" }) };
  }
  return changed;
}

/** The room that a legend takes, which Plotly sets in equal columns once it needs two rows. */
function legendHeight(names, width) {
  const widths = [...names].map((name) => 50 + 7 * name.length);
  if (widths.reduce((sum, own) => sum + own, 0) <= width) return names.size ? 30 : 0;
  return 10 + 20 * Math.ceil(names.size / Math.max(1, Math.floor(width / Math.max(...widths))));
}

/** One Plotly figure of these panels. */
function gridOf(panels, base, columns, width) {
  const { height: panelHeight, gaps, shares_titles } = base.meta;
  const titleOf = (letter) =>
    Object.entries(base).find(([key, axis]) => key.startsWith(`${letter}axis`) && axis.title?.text)?.[1].title.text;
  const layout = Object.fromEntries(Object.entries(base).filter(([key]) => !/^([xy]axis|title)/.test(key)));
  const inner = { x: width - 70, y: Math.ceil(panels.length / columns) * (panelHeight + gaps[1]) - gaps[1] };
  const step = (inner.x + gaps[0]) / columns;
  const data = [], named = new Set(), leaders = new Map();
  layout.annotations = [];
  panels.forEach((panel, i) => {
    const number = i ? i + 1 : "", x = `x${number}`, y = `y${number}`;
    const left = (i % columns) * step, top = inner.y - Math.floor(i / columns) * (panelHeight + gaps[1]);
    const shared = (letter, isOuter) =>
      shares_titles && { title: { text: isOuter ? titleOf(letter) : "", standoff: 6, font: { size: 13 } } };
    layout[`xaxis${number}`] = {
      ...panel.x, ...shared("x", i + columns >= panels.length), anchor: y, matches: undefined,
      domain: [left / inner.x, Math.min(1, (left + step - gaps[0]) / inner.x)],
    };
    layout[`yaxis${number}`] = {
      ...panel.y, ...shared("y", !left), anchor: x, matches: leaders.get(panel.group),
      domain: [(top - panelHeight) / inner.y, top / inner.y],
    };
    if (!leaders.has(panel.group)) leaders.set(panel.group, y);
    layout.annotations.push(...panel.annotations.map((note) => ({ ...note, xref: `${x} domain`, yref: `${y} domain` })));
    for (const trace of panel.traces) {
      data.push({ ...trace, xaxis: x, yaxis: y, legendgroup: trace.name, showlegend: !!trace.name && !named.has(trace.name) });
      if (trace.name) named.add(trace.name);
    }
  });
  const above = layout.annotations.length ? 30 : 10;
  layout.margin = { l: 60, r: 10, b: 55, t: above + legendHeight(named, inner.x) };
  layout.height = inner.y + layout.margin.t + layout.margin.b;
  layout.legend = {
    ...base.legend, orientation: "h", traceorder: "normal", maxheight: 300,
    x: 0, xanchor: "left", y: 1 + (above - 4) / inner.y, yanchor: "bottom",
  };
  return { data, layout: { ...layout, width } };
}

// Subjects

/** Chooses among the panels of all subjects: see `Gallery` in subjects.py. */
class Gallery {
  constructor(element, changed) {
    Object.assign(this, JSON.parse(element.querySelector(".gallery").textContent), { first: 0 });
    const control = (name) => element.querySelector(`[name=${name}]`);
    [this.search, this.order, this.count, this.previous, this.next] =
      ["search", "order", "count", "previous", "next"].map(control);
    const turn = (pages) => () => {
      this.first = pages && this.first + pages * this.count.value;
      changed();
    };
    this.search.oninput = this.order.onchange = this.count.onchange = turn(0);
    this.previous.onclick = turn(-1);
    this.next.onclick = turn(1);
  }

  /** The positions of the subjects to show, and a sentence on them. */
  chosen() {
    const query = this.search.value.trim();
    let found = this.order.value === "worst" ? this.worst : this.labels.map((_, i) => i);
    if (query) {
      // A whole ID means that subject alone. Anything else is a part of IDs.
      const words = this.labels.includes(query) ? [query] : query.split(/[,\s]+/).filter(Boolean);
      const matching = (word) => this.labels.includes(word)
        ? [this.labels.indexOf(word)]
        : found.filter((i) => this.labels[i].toLowerCase().includes(word.toLowerCase()));
      found = [...new Set(words.flatMap(matching))];
    }
    const some = found.slice(this.first, this.first + Number(this.count.value));
    const last = this.first + some.length, n = found.length.toLocaleString("en");
    this.previous.disabled = !this.first;
    this.next.disabled = last >= found.length;
    if (!found.length) return [some, `No subject in this figure has the ID "${query}".`];
    const which = query ? " that match" : `, ${this.order.selectedOptions[0].text.toLowerCase()}`;
    return [some, `Subjects ${this.first + 1} to ${last} of ${n}${which}.`];
  }

  /** Their panels, made after the figure's first, on one y axis. */
  panels(some, model, isLog) {
    const ends = some.map((i) => this.ranges[Number(isLog)][i]).filter(([low]) => low !== null);
    const range = [Math.min(...ends.map(([low]) => low)), Math.max(...ends.map(([, high]) => high))];
    const y = { ...model.y, range: ends.length ? range.map(isLog ? Math.log10 : Number) : undefined };
    return some.map((i) => ({
      ...model, y,
      annotations: [{ ...model.annotations[0], ...this.titles[i] }],
      traces: this.traces[i].map(([look, places]) => {
        const trace = { ...this.looks[look], y0: range[0] }; // Doses have no y, and stand at the foot.
        for (const [key, place] of Object.entries(places)) {
          const [dtype, bdata] = this.arrays[place];
          trace[key] = { dtype, bdata };
        }
        return trace;
      }),
    }));
  }
}

// Figures

const stale = new Set();

class Figure {
  constructor(element) {
    this.element = element;
    this.sheets = element.querySelector(".sheets");
    this.spec = JSON.parse(element.querySelector(".spec").textContent);
    this.meta = this.spec.layout.meta ?? {};
    this.panels = panelsOf(this.spec);
    this.gallery = element.querySelector(".gallery") && new Gallery(element, () => this.refresh());
    const switched = this.panels.filter((panel) => panel.log);
    this.isLog = this.startsLog = switched.every((panel) => panel[panel.log[0]].type === "log");
    this.switch = element.querySelector("[name=log]");
    this.switch.hidden = !switched.length;
    this.switch.onclick = () => {
      this.isLog = !this.isLog;
      this.draw();
    };
    for (const button of all("[name=save]", element)) button.onclick = () => this.save(button.value);
  }

  /** Plotly figures for this width, each of up to `most(columns)` rows, and their note. */
  arranged(width, most) {
    const { data, layout } = this.spec, { meta } = this;
    let note = meta.note ?? "", panels = this.panels;
    const isWide = width >= (meta.whole_from ?? Infinity);
    if (isWide || !panels.length) {
      const own = { width, height: 450, ...layout, ...(isWide ? {} : meta.narrow) };
      return [[{ data, layout: note ? { ...own, title: undefined } : own }], note];
    }
    if (this.isLog !== this.startsLog) {
      panels = panels.map((panel) => onScale(panel, this.isLog));
      if (this.isLog) note += " Values of 0 or less are not on a log axis.";
    }
    if (this.gallery) {
      const [some, sentence] = this.gallery.chosen();
      panels = this.gallery.panels(some, panels[0], this.isLog);
      note = `${sentence} ${note}`;
    }
    const columns = Math.max(1, Math.min(meta.columns, panels.length, Math.floor(width / meta.width)));
    const rows = Math.max(1, Math.floor(most(columns)));
    return [chunks(panels, rows * columns).map((some) => gridOf(some, layout, columns, width)), note];
  }

  /** Lay the figure out and keep its room. It is drawn when its turn comes. */
  refresh() {
    const width = this.sheets.clientWidth;
    const most = (columns) =>
      onPaper() ? (0.65 * PAPER.height) / (this.meta.height + this.meta.gaps[1]) : PANELS_AT_ONCE / columns;
    const [figures, note] = this.arranged(width, most);
    this.element.querySelector(".note").textContent = note;
    this.switch.setAttribute("aria-pressed", this.isLog);
    all(".plotly-graph-div", this.sheets).forEach((div) => Plotly.purge(div));
    this.sheets.replaceChildren();
    this.waiting = figures.map((figure) => {
      const size = figure.layout, least = onPaper() ? 0 : LEAST_SCALE;
      const scale = Math.max(least, Math.min(1, width / size.width, onPaper() ? PAPER.height / size.height : 1));
      const sheet = this.sheets.appendChild(document.createElement("div"));
      const div = sheet.appendChild(document.createElement("div"));
      [sheet.className, div.className] = ["sheet", "plotly-graph-div"];
      sheet.style.cssText = `width: ${size.width * scale}px; height: ${size.height * scale}px`;
      return [div, figure, scale];
    });
    if (!stale.size) setTimeout(drawNearest);
    stale.add(this);
  }

  plot() {
    // Where a finger may be the pointer, dragging is left to scroll the page.
    const drag = navigator.maxTouchPoints || innerWidth <= 800 ? { dragmode: false } : {};
    for (const [div, figure, scale] of this.waiting.splice(0)) {
      const { data, layout } = structuredClone(figure);
      Plotly.newPlot(div, data, { ...layout, ...drag }, { ...CONFIG, displayModeBar: false, showTips: false });
      if (scale < 1) div.style.transform = `scale(${scale})`;
    }
    stale.delete(this);
  }

  draw() {
    this.refresh();
    this.plot();
  }

  save(format) {
    const [[figure]] = this.arranged(PAPER.width, () => 1000);
    if (!figure) return;
    const { width, height } = figure.layout, scale = format === "png" ? 3 : 1;
    Plotly.downloadImage(structuredClone(figure), { format, width, height, scale, filename: this.element.dataset.name });
  }
}

/** One figure at a time, so that the page answers meanwhile. */
function drawNearest() {
  const distance = ({ element }) => {
    const { top, bottom } = element.getBoundingClientRect();
    return Math.max(top - innerHeight, -bottom);
  };
  try {
    const [nearest] = [...stale].sort((a, b) => distance(a) - distance(b));
    stale.delete(nearest);
    nearest?.plot();
  } finally {
    if (stale.size) setTimeout(drawNearest, 20);
  }
}

// The page

const figures = all("figure").map((element) => new Figure(element));
let fittedWidth, resizing, folded = [];

function fit() {
  fittedWidth = document.body.clientWidth;
  all(".table").forEach(fitTable);
  figures.forEach((figure) => figure.refresh());
}

for (const fold of all("details")) fold.ontoggle = () => fold.open && all(".table", fold).forEach(fitTable);
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => onPaper() || fittedWidth === document.body.clientWidth || fit(), 200);
});
addEventListener("beforeprint", () => {
  folded = all("details:not([open])");
  for (const fold of folded) fold.open = true;
  document.body.classList.add("paper");
  fit();
  figures.forEach((figure) => figure.plot());
});
addEventListener("afterprint", () => {
  for (const fold of folded) fold.open = false;
  document.body.classList.remove("paper");
  fit();
});
fit();
