// Stacked bars that a pointer or the arrow keys can read, drawn at the size they are shown.
/* exported Chart, timeTicks */

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {"admitted" | "queued" | "refused" | "others"} tone
 * @property {number[]} values
 * @property {string} summary shown in the legend while no bar is chosen
 */

/** @typedef {{at: number, text: string}} Tick `at` counts bars from the left edge */

/**
 * @typedef {object} Plot
 * @property {Series[]} series the first is at the bottom
 * @property {string} caption
 * @property {(bar: number) => string} describe
 * @property {(most: number) => Tick[]} ticks
 * @property {Tick} [marker]
 * @property {boolean} [isLogarithmic] for bars that hold one series each
 */

const MARGIN = { left: 38, right: 4, top: 8, bottom: 20 };
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

class Chart {
  /** @type {Plot | undefined} */
  #plot;
  /** @type {number | undefined} */
  #chosen;
  #width = 0;
  #height;
  #canvas;
  #cursor = svg("rect", { class: "cursor", y: MARGIN.top, width: 0 });
  #legend = h("figcaption", { class: "row" });
  #spoken = h("span", { class: "unseen", "aria-live": "polite" });

  /**
   * @param {string} name
   * @param {number} height
   */
  constructor(name, height) {
    const label = `${name}. The arrow keys read the bars.`;
    this.#height = height;
    this.#canvas = svg("svg", { height, tabindex: 0, role: "img", "aria-label": label });
    this.#cursor.setAttribute("height", String(height - MARGIN.top - MARGIN.bottom));
    this.element = h("figure", { class: "chart" }, this.#legend, this.#canvas, this.#spoken);

    this.#canvas.addEventListener("pointermove", (event) => {
      const x = event.clientX - this.#canvas.getBoundingClientRect().left;
      this.#choose(Math.floor((x - MARGIN.left) / this.#step));
    });
    this.#canvas.addEventListener("pointerleave", () => this.#choose(undefined));
    this.#canvas.addEventListener("blur", () => this.#choose(undefined));
    this.#canvas.addEventListener("keydown", (event) => this.#press(event));
    new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width === this.#width) return;
      this.#width = contentRect.width;
      requestAnimationFrame(() => this.#draw());
    }).observe(this.element);
  }

  /** @param {Plot} plot */
  show(plot) {
    this.#plot = plot;
    this.#draw();
    return this;
  }

  get #bars() {
    return this.#plot?.series[0].values.length ?? 1;
  }

  get #step() {
    return Math.max(this.#width - MARGIN.left - MARGIN.right, 1) / this.#bars;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    /** @type {Record<string, number | undefined>} */
    const moves = {
      ArrowLeft: (this.#chosen ?? this.#bars) - 1,
      ArrowRight: (this.#chosen ?? -1) + 1,
      Home: 0,
      End: this.#bars - 1,
      Escape: undefined,
    };
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#choose(moves[event.key]);
    this.#spoken.textContent = this.#legend.innerText;
  }

  /** @param {number | undefined} wanted */
  #choose(wanted) {
    if (!this.#plot) return;
    const bar = wanted === undefined ? wanted : Math.min(Math.max(wanted, 0), this.#bars - 1);
    this.#chosen = bar;
    this.#cursor.setAttribute("x", String(MARGIN.left + (bar ?? 0) * this.#step));
    this.#cursor.setAttribute("width", String(bar === undefined ? 0 : this.#step));
    const keys = this.#plot.series.map(({ name, tone, values, summary }) => {
      const value = h("b", {}, bar === undefined ? summary : number(values[bar]));
      return h("span", { class: `key ${tone}` }, value, ` ${name}`);
    });
    const readout = bar === undefined ? this.#plot.caption : this.#plot.describe(bar);
    this.#legend.replaceChildren(...keys.reverse(), h("span", { class: "readout" }, readout));
  }

  #draw() {
    this.#choose(this.#chosen);
    if (!this.#plot || this.#width === 0) return;
    const { series, ticks, marker, isLogarithmic } = this.#plot;
    const [step, floor, right] = [
      this.#step,
      this.#height - MARGIN.bottom,
      this.#width - MARGIN.right,
    ];
    const totals = series[0].values.map((_, bar) =>
      series.reduce((sum, it) => sum + it.values[bar], 0),
    );
    const scale = (isLogarithmic ? logarithmicScale : linearScale)(Math.max(...totals, 1));
    const room = floor - MARGIN.top - (marker ? 12 : 0);
    /** @param {number} at */
    const x = (at) => MARGIN.left + at * step;

    const grid = scale.levels.flatMap((level) => {
      const y = floor - room * scale.fraction(level);
      const line = svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y, y2: y });
      const place = { x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" };
      return [line, svg("text", place, COMPACT.format(level))];
    });

    const gap = step < 4 ? 0 : Math.min(step / 5, 6);
    const tops = totals.map(() => floor);
    const bars = series.map(({ tone, values }) => {
      const shapes = values.map((value, bar) => {
        if (value === 0) return "";
        // One refusal among thousands still shows.
        const height = Math.max(room * scale.fraction(value), 1.5);
        tops[bar] -= height;
        return `M${x(bar) + gap / 2} ${tops[bar]}h${step - gap}v${height}h${gap - step}z`;
      });
      return svg("path", { class: `bars ${tone}`, d: shapes.join("") });
    });

    /** @type {(tick: Tick, y: number) => Node} */
    const label = ({ at, text }, y) => {
      const half = text.length * 3.4;
      const middle = Math.min(Math.max(x(at), half), this.#width - half);
      return svg("text", { x: middle, y, "text-anchor": "middle" }, text);
    };
    const labels = ticks(Math.max(this.#width / 90, 3)).map((tick) => label(tick, floor + 15));
    this.#canvas.replaceChildren(...grid, ...bars, ...labels, this.#cursor);
    if (marker) {
      const line = svg("line", { x1: x(marker.at), x2: x(marker.at), y1: 16, y2: floor });
      this.#canvas.append(svg("g", { class: "marker" }, line, label(marker, 10)));
    }
  }
}

/** @typedef {{levels: number[], fraction: (value: number) => number}} Scale */

/** @type {(highest: number) => Scale} */
function linearScale(highest) {
  const power = 10 ** Math.floor(Math.log10(highest));
  const top = Math.max(power * ([1, 2, 3, 4, 6, 8].find((it) => it * power >= highest) ?? 10), 2);
  return { levels: [0, top / 2, top], fraction: (value) => value / top };
}

/** @type {(highest: number) => Scale} */
function logarithmicScale(highest) {
  const top = Math.log10(Math.max(highest, 10));
  const levels = Array.from({ length: Math.floor(top) + 1 }, (_, power) => 10 ** power);
  // A third of a decade below 1 gives a bar of one its height.
  return { levels, fraction: (value) => (Math.log10(value) + 1 / 3) / (top + 1 / 3) };
}

/**
 * Round times along bars of `width` seconds, the first of which starts at the Unix second `start`.
 * @param {{start: number, width: number, bars: number, timeZone?: string}} axis
 * @returns {Plot["ticks"]}
 */
function timeTicks({ start, width, bars, timeZone }) {
  const [minute, hour, day] = [60, 3600, 86400];
  const steps = [1, 5, 15, 30, minute, 2 * minute, 5 * minute, 15 * minute, 30 * minute, hour];
  steps.push(2 * hour, 3 * hour, 6 * hour, 12 * hour, day, 2 * day, 7 * day);
  return (most) => {
    const least = (width * bars) / most;
    const step = steps.find((it) => it >= least) ?? Math.ceil(least / (7 * day)) * 7 * day;
    const ticks = [];
    for (let time = Math.ceil(start / step) * step; time <= start + width * bars; time += step) {
      /** @type {Intl.DateTimeFormatOptions} */
      const parts =
        step >= hour && time % day === 0
          ? { day: "numeric", month: "short" }
          : { timeStyle: step < minute ? "medium" : "short" };
      ticks.push({ at: (time - start) / width, text: when(time, { ...parts, timeZone }) });
    }
    return ticks;
  };
}
