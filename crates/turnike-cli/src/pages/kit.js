// What both pages are built from. Strings only ever become text nodes and attribute values, so
// nothing that a client sent can become markup.
/* exported h, svg, update, number, counted, share, span, brand, tile, card, table, when */

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives `parent` these children, and hides it if there are none. Whatever is the same stays in
 * place, so a refresh takes away neither the focus nor a selection.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
function update(parent, children) {
  /** @type {(old: Node, next: Node) => void} */
  const merge = (old, next) => {
    const [olds, nexts] = [[...old.childNodes], [...next.childNodes]];
    nexts.forEach((node, index) => {
      if (!olds[index]) old.appendChild(node);
      else if (olds[index].cloneNode().isEqualNode(node.cloneNode())) merge(olds[index], node);
      else olds[index].replaceWith(node);
    });
    olds.slice(nexts.length).forEach((node) => node.remove());
  };
  merge(parent, h("div", {}, ...children));
  parent.hidden = !parent.hasChildNodes();
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number} value */
function number(value) {
  return (value < 10 ? SMALL : WHOLE).format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * A percentage that reads 0 only for none, and 100 only for all.
 * @param {number} part
 * @param {number} whole
 */
function share(part, whole) {
  if (part === 0) return "0%";
  if (part === whole) return "100%";
  const percent = (100 * part) / whole;
  return percent < 0.1 ? "<0.1%" : `${Math.min(percent, 99.9).toFixed(1)}%`;
}

/**
 * A length of time in its largest unit.
 * @param {number} seconds
 */
function span(seconds) {
  if (seconds >= 86400) return counted(Math.round(seconds / 86400), "day");
  if (seconds >= 3600) return `${Math.round(seconds / 3600)} h`;
  return seconds >= 60 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds)} s`;
}

/**
 * @param {number} second Unix time
 * @param {Intl.DateTimeFormatOptions} parts
 */
function when(second, parts) {
  return new Date(second * 1000).toLocaleString("en-GB", parts);
}

/** @param {string} page */
function brand(page) {
  const turnstile = svg("path", { d: "M12 13V2M12 13l9 6M12 13l-9 6" });
  const mark = svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, turnstile);
  return h("h1", {}, mark, "Turnike ", h("span", {}, page));
}

/**
 * One headline figure, for a `dl` of class `tiles`.
 * @param {string} name
 * @param {string} figure
 * @param {string} detail
 * @param {"" | "good" | "warn" | "bad"} mood
 */
function tile(name, figure, detail, mood = "") {
  const values = [
    h("dd", { class: `figure ${mood}` }, figure),
    h("dd", { class: "detail" }, detail),
  ];
  return h("div", { class: "tile" }, h("dt", {}, name), ...values);
}

/**
 * @param {string} title
 * @param {Child} aside shown beside the title
 * @param {Child[]} content
 */
function card(title, aside, ...content) {
  const note = typeof aside === "string" ? h("p", { class: "soft" }, aside) : aside;
  const head = h("div", { class: "row apart" }, h("h2", {}, title), note);
  return h("section", { class: "card", "aria-label": title }, head, ...content);
}

/**
 * @param {string[]} columns a name that starts with `#` is that of a column of numbers
 * @param {Child[][]} rows
 */
function table(columns, rows) {
  const names = columns.map((column) => column.replace(/^#/, ""));
  /** @param {number} index */
  const kind = (index) => ({ class: columns[index].startsWith("#") ? "number" : "" });
  /** @type {(content: Child, index: number) => Node} */
  const cell = (content, index) => {
    /** @type {Attributes} */
    const label =
      columns.length > 2 && !(content instanceof HTMLElement && content.matches("button, div"))
        ? { "data-label": names[index] }
        : {};
    return h("td", { ...kind(index), ...label }, content);
  };
  const head = names.map((name, index) => h("th", { scope: "col", ...kind(index) }, name));
  const body = h("tbody");
  for (const row of rows) body.append(h("tr", {}, ...row.map(cell)));
  return h("table", {}, h("thead", {}, h("tr", {}, ...head)), body);
}
