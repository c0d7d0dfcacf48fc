// The report of `turnike replay`, drawn from the JSON in the page.

/**
 * @typedef {{requests: number, admitted: number, queued: number, refused: number}} Counts
 * @typedef {{start: number, bin_seconds: number, bins: Counts[]}} Timeline
 * @typedef {{client: string, requests: number, refused: number, first_refused_at: string,
 *   first_refused_request: string}} Refused
 * @typedef {Counts & {clients: number, clients_refused: number, clients_affected: number,
 *   most_refused: Refused[], timeline: Timeline}} Outcomes
 * @typedef {{budgets: number, p99: number, p99_9: number, max: number,
 *   spread: [peak: number, budgets: number][]}} Peaks
 * @typedef {{limit: string, setting: string, value: number, is_per_client: boolean,
 *   is_judged: boolean, shadow_refused: number | null, peaks: Peaks | null}} Limit
 * @typedef {Outcomes & {name: string, limits: Limit[]}} Policy
 * @typedef {Outcomes & {unlimited: number, skipped_lines: number, first_request: string,
 *   last_request: string, notes: string[], policies: Policy[],
 *   first_skipped: {log: string, line: number, reason: string, start: string}[],
 *   logs: {name: string, formats: string[], requests: number, skipped_lines: number}[]}} Replay
 */

/**
 * @param {number | string} time a Unix second, or ISO 8601
 * @param {"short" | "medium"} timeStyle
 */
function utc(time, timeStyle = "medium") {
  const second = typeof time === "string" ? Date.parse(time) / 1000 : time;
  return when(second, { dateStyle: "medium", timeStyle, timeZone: "UTC" });
}

/**
 * @param {string} name
 * @param {Outcomes} outcomes
 * @param {number} height
 */
function traffic(name, outcomes, height) {
  const { start, bin_seconds: width, bins } = outcomes.timeline;
  /** @type {(name: string, tone: Series["tone"], of: (counts: Counts) => number) => Series} */
  const series = (name, tone, of) => ({
    name,
    tone,
    values: bins.map(of),
    summary: number(of(outcomes)),
  });
  const others = series(
    "refused by others",
    "others",
    (it) => it.requests - it.admitted - it.refused,
  );
  return new Chart(name, height).show({
    series: [
      series("refused", "refused", (it) => it.refused),
      ...(others.values.some(Boolean) ? [others] : []),
      series("admitted", "admitted", (it) => it.admitted),
    ],
    caption: `requests per ${span(width).replace(/^1 (?=day)/, "")}`,
    describe(bar) {
      const queued = bins[bar].queued > 0 ? `, ${number(bins[bar].queued)} queued` : "";
      return utc(start + bar * width, width < 60 ? "medium" : "short") + queued;
    },
    ticks: timeTicks({ start, width, bars: bins.length, timeZone: "UTC" }),
  }).element;
}

/**
 * The upper ends of the bars: round numbers, ten to a decade, with `limit` among them.
 * @param {number} highest
 * @param {number} limit
 */
function upperEnds(highest, limit) {
  const ends = new Set([limit]);
  const last = Math.max(highest, limit + 1, 10);
  for (let step = 0, end = 0; end < last; step++) {
    const decade = 10 ** Math.floor(step / 10);
    end = Math.round([1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8][step % 10] * decade);
    ends.add(end);
  }
  return [...ends].sort((a, b) => a - b);
}

/**
 * @param {Peaks} peaks
 * @param {Limit} limit
 * @param {number} value
 * @param {string} noun
 * @returns {Plot}
 */
function spreadPlot({ spread, max }, limit, value, noun) {
  const ends = upperEnds(Math.max(max, limit.value), value);
  const counts = ends.map(() => 0);
  for (const [peak, budgets] of spread) counts[ends.findIndex((end) => end >= peak)] += budgets;
  /** @type {(name: string, tone: Series["tone"], isOver: boolean) => Series} */
  const side = (name, tone, isOver) => {
    const values = counts.map((count, bar) => (ends[bar] > value === isOver ? count : 0));
    return { name, tone, values, summary: number(values.reduce((a, b) => a + b)) };
  };
  return {
    series: [side("over", "refused", true), side("untouched", "admitted", false)],
    caption: `${noun}s by peak, under this limit alone`,
    describe(bar) {
      const [from, to] = [(ends[bar - 1] ?? 0) + 1, ends[bar]];
      return `peak of ${from === to ? "" : `${number(from)} to `}${number(to)}`;
    },
    ticks(most) {
      const round =
        ends.length > 5 * most ? /^10*$/ : ends.length > 3 * most ? /^[13]0*$/ : /^[125]0*$/;
      const ticks = ends.map((end, bar) => ({ end, at: bar + 0.5, text: COMPACT.format(end) }));
      return ticks.filter(({ end }) => round.test(String(end)));
    },
    marker: { at: ends.indexOf(value) + 1, text: `${limit.setting} ${number(value)}` },
    isLogarithmic: true,
  };
}

/**
 * The spread of peaks, and a way to try other numbers against it.
 * @param {Limit} limit
 * @param {Peaks} peaks
 */
function tryLimit(limit, peaks) {
  const noun = limit.is_per_client ? "client" : "budget";
  const chart = new Chart(`Peaks against ${limit.limit}`, 170);
  const input = h("input", { type: "number", min: 1, max: 1e12, value: limit.value });
  const verdict = h("output");
  /** @type {[string, number][]} */
  const choices = [
    ["99%", peaks.p99],
    ["99.9%", peaks.p99_9],
    ["all", peaks.max],
  ];
  const buttons = choices.map(([name, value]) => {
    const button = h("button", { type: "button" }, `${name}: `, h("b", {}, number(value)));
    button.addEventListener("click", () => {
      input.valueAsNumber = input.valueAsNumber === value ? limit.value : value;
      update();
    });
    return button;
  });
  function update() {
    const value = input.validity.valid && input.value ? input.valueAsNumber : limit.value;
    const over = peaks.spread.reduce((sum, [peak, count]) => sum + (peak > value ? count : 0), 0);
    verdict.value = `touches ${number(over)} of ${counted(peaks.budgets, noun)} (${share(over, peaks.budgets)})`;
    buttons.forEach((button, index) => (button.ariaPressed = String(choices[index][1] === value)));
    chart.show(spreadPlot(peaks, limit, value, noun));
  }
  input.addEventListener("input", update);
  update();
  const trial = h(
    "p",
    { class: "row" },
    h("label", { class: "row" }, `A ${limit.setting} of`, input),
    verdict,
  );
  const advice = h(
    "p",
    { class: "row" },
    h("span", { class: "soft" }, `Smallest ${limit.setting} that spares`),
    h("span", { class: "row" }, ...buttons),
  );
  return [chart.element, h("div", { class: "row apart" }, trial, advice)];
}

/** @param {Limit} limit */
function limitPart(limit) {
  const { peaks, shadow_refused: shadowed } = limit;
  /** @param {string} text */
  const remark = (text) => h("p", { class: "soft" }, text);
  const idle = limit.is_judged
    ? "No request came under it."
    : "Not judged: that needs a duration on each line.";
  const content = !peaks
    ? [remark(idle)]
    : peaks.budgets > 1
      ? tryLimit(limit, peaks)
      : [
          h(
            "p",
            {},
            `One budget. The smallest ${limit.setting} that leaves it untouched is `,
            h("b", {}, number(peaks.max)),
            ".",
          ),
        ];
  const shadow =
    shadowed !== null && remark(`It would have refused ${counted(shadowed, "request")}.`);
  return h("div", { class: "stack" }, h("h3", {}, h("code", {}, limit.limit)), shadow, ...content);
}

/** @param {Refused[]} clients */
function mostRefused(clients) {
  const rows = clients.map((it) => [
    h("code", {}, it.client),
    number(it.refused),
    number(it.requests),
    utc(it.first_refused_at),
    h("code", {}, it.first_refused_request),
  ]);
  return table(["Client", "#Refused", "#Requests", "First refused", "On"], rows);
}

/**
 * @param {Policy} policy
 * @param {boolean} isAlone
 */
function policyCard(policy, isAlone) {
  const { name, clients, clients_affected: affected, queued, most_refused: refused } = policy;
  const facts = [
    `${number(affected)} of ${counted(clients, "client")} affected`,
    `${share(policy.refused, policy.requests)} of requests refused`,
    ...(queued > 0 ? [`${number(queued)} queued`] : []),
  ];
  // Limits that nothing came under would each take a chart's room.
  const charted = policy.limits.filter((limit) => (limit.peaks?.budgets ?? 0) > 1);
  const rest = policy.limits.filter((limit) => !charted.includes(limit));
  const section = card(
    `Policy ${name}`,
    facts.join(" · "),
    !isAlone && traffic(`Requests under ${name}`, policy, 110),
    ...[charted, rest].map(
      (it) => it.length > 0 && h("div", { class: "columns part" }, ...it.map(limitPart)),
    ),
    refused.length > 0 &&
      h(
        "div",
        { class: "part" },
        h("h3", {}, "Most refused"),
        mostRefused(refused.slice(0, isAlone ? 10 : 5)),
      ),
  );
  section.id = `policy-${name}`;
  return section;
}

/** @param {Policy[]} policies */
function overview(policies) {
  const rows = policies.map((it) => [
    it.requests > 0 ? h("a", { href: `#policy-${encodeURIComponent(it.name)}` }, it.name) : it.name,
    ...[it.requests, it.admitted, it.queued].map(number),
    h("span", { class: it.refused > 0 ? "bad" : "" }, number(it.refused)),
    it.clients > 0 && `${number(it.clients_affected)} of ${number(it.clients)}`,
  ]);
  const columns = ["Policy", "#Requests", "#Admitted", "#Queued", "#Refused", "#Clients affected"];
  return h("div", { class: "part" }, table(columns, rows));
}

/** @param {Replay} report */
function sources({ logs, skipped_lines: skipped, first_skipped: lines }) {
  const rows = logs.map((log) => [
    h("code", {}, log.name),
    log.formats.join(", "),
    number(log.requests),
    number(log.skipped_lines),
  ]);
  const shown = lines.map((it) =>
    h("li", {}, `${it.log}, line ${it.line}: ${it.reason}: `, h("code", {}, it.start)),
  );
  return card(
    "Logs",
    skipped > 0 ? `${counted(skipped, "unreadable line")} skipped` : "every line was read",
    table(["Log", "Format", "#Requests", "#Skipped lines"], rows),
    skipped > 0 && h("ul", {}, ...shown),
  );
}

/** @param {Replay} report */
function headline({ requests, refused, queued, clients, clients_refused: refusedClients }) {
  if (refused === 0) {
    return `These limits would have refused nobody${queued > 0 ? `, and queued ${counted(queued, "request")}` : ""}.`;
  }
  const who = `${number(refusedClients)} of ${counted(clients, "client")}`;
  return `These limits would have refused ${share(refused, requests)} of requests, from ${who}.`;
}

/** @param {Replay} report */
function showReport(report) {
  const {
    requests,
    admitted,
    queued,
    refused,
    clients,
    clients_affected: affected,
    notes,
    policies,
  } = report;
  const period = `${utc(report.first_request, "short")} to ${utc(report.last_request, "short")} UTC`;
  const unlimited =
    report.unlimited > 0
      ? `${number(report.unlimited)} under no limit`
      : `from ${counted(clients, "client")}`;
  const tiles = [
    tile("Requests", number(requests), unlimited),
    tile(
      "Admitted",
      number(admitted),
      share(admitted, requests) + (queued > 0 ? `; ${number(queued)} queued` : ""),
    ),
    tile("Refused", number(refused), share(refused, requests), refused > 0 ? "bad" : ""),
    tile("Clients affected", number(affected), `${share(affected, clients)} of all`),
  ];
  const isAlone = policies.length === 1;
  const content = h(
    "main",
    {},
    h("p", { class: "lead" }, headline(report)),
    h("dl", { class: "tiles" }, ...tiles),
    notes.length > 0 &&
      h("ul", { class: "notes", "aria-label": "Notes" }, ...notes.map((it) => h("li", {}, it))),
    card(
      "Traffic",
      false,
      traffic("All requests", report, 190),
      policies.length > 1 && overview(policies),
    ),
    ...policies.map((policy) => policy.requests > 0 && policyCard(policy, isAlone)),
    sources(report),
  );
  document.body.append(
    h("header", { class: "row apart" }, brand("replay"), h("p", { class: "soft" }, period)),
    content,
  );
}

showReport(JSON.parse(document.getElementById("data")?.textContent ?? ""));
