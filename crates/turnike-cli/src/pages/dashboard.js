// The dashboard, drawn from the admin listener's JSON calls.

/**
 * @typedef {{policy: string, description: string, shadow_refused: number, waiting: number,
 *   in_use: number, overflowed: number}} LimitState
 * @typedef {{name: string, admitted: number, refused: number}} PolicyState
 * @typedef {{version: string, proxy_url: string | null, connections: number,
 *   policies: PolicyState[], limits: LimitState[],
 *   reloads: {last_error: string | null, waiting: {file: string, reason: string}[]},
 *   awaiting_restart: string[],
 *   store: {healthy: boolean, error: string | null} | null}} Statistics
 * @typedef {{admitted: number[], refused: number[]}} Bins
 * @typedef {{end: number, bin_seconds: number, policies: (Bins & {name: string})[]}} Past
 * @typedef {{policies: {name: string, limits: string[]}[], trusted_proxies: string[],
 *   allow: string[], tiers: Record<string, string[]>, routes: {pattern: string, exempt: boolean,
 *   policies: string[], global: boolean, cost: number}[]}} Rules
 */

const POLL_MILLISECONDS = 2000;
const CHART_SECONDS = 300;
/** The figures for "now" are means over this long, so that they can be read. */
const RATE_SECONDS = 10;

/**
 * @param {number[]} counts
 * @param {Past} past
 */
function rate(counts, { bin_seconds: width }) {
  const recent = counts.slice(-RATE_SECONDS / width);
  return recent.reduce((sum, count) => sum + count, 0) / (Math.max(recent.length, 1) * width);
}

/** @param {number} second */
function clock(second) {
  return when(second, { timeStyle: "medium" });
}

/** One policy's card. It is kept between polls, and so are its focus and its cursor. */
class PolicyCard {
  #totals = h("p", { class: "soft" });
  #load = h("p", { class: "load" });
  #chart;

  /** @param {string} name */
  constructor(name) {
    this.#chart = new Chart(`Requests per second under ${name}`, 120);
    this.element = card(name, this.#totals, this.#chart.element, this.#load);
  }

  /**
   * @param {PolicyState} policy
   * @param {LimitState[]} limits
   * @param {Past} past
   */
  show(policy, limits, past) {
    const width = past.bin_seconds;
    const [bars, start] = [CHART_SECONDS / width, past.end - CHART_SECONDS];
    const bins = past.policies.find((it) => it.name === policy.name);
    /** @type {(name: "admitted" | "refused") => Series} */
    const series = (name) => {
      const counts = bins?.[name] ?? [];
      const values = Array.from({ length: bars }, (_, bar) => (counts.at(bar - bars) ?? 0) / width);
      return { name, tone: name, values, summary: number(rate(counts, past)) };
    };
    this.#chart.show({
      series: [series("refused"), series("admitted")],
      caption: "per second",
      describe: (bar) => `at ${clock(start + bar * width)}`,
      ticks: timeTicks({ start, width, bars }),
    });
    this.#totals.textContent = `${number(policy.refused)} of ${number(policy.admitted + policy.refused)} refused`;
    /** @type {(of: (limit: LimitState) => number, words: string, mood?: string) => Child} */
    const load = (of, words, mood = "") => {
      const sum = limits.reduce((total, limit) => total + of(limit), 0);
      return sum > 0 && h("b", { class: mood }, `${number(sum)} ${words}`);
    };
    const more = limits.length > 1 ? ` and ${limits.length - 1} more` : "";
    update(this.#load, [
      load((it) => it.waiting, "waiting", "warn"),
      load((it) => it.in_use, "running"),
      load((it) => it.shadow_refused, "refused in shadow"),
      load((it) => it.overflowed, "counted past max_keys", "warn"),
      h("code", { class: "soft" }, (limits[0]?.description ?? "unlimited") + more),
    ]);
  }
}

/**
 * @param {Statistics} statistics
 * @param {Past} past
 */
function headlines({ limits, store, connections }, past) {
  /** @param {"admitted" | "refused"} outcome */
  const ranked = (outcome) => {
    const rates = past.policies.map((it) => ({ name: it.name, rate: rate(it[outcome], past) }));
    return rates.filter((it) => it.rate > 0).sort((a, b) => b.rate - a.rate);
  };
  // A request passes several policies, so admissions cannot be added up.
  const [[busiest], refusing] = [ranked("admitted"), ranked("refused")];
  const refused = refusing.reduce((sum, it) => sum + it.rate, 0);
  const waiting = limits.reduce((sum, limit) => sum + limit.waiting, 0);
  const quiet = `none in the last ${span(RATE_SECONDS)}`;
  const culprit = refusing[0] && `${refusing.length > 1 ? "most " : ""}by ${refusing[0].name}`;
  return [
    tile("Admitted / s", number(busiest?.rate ?? 0), busiest ? `under ${busiest.name}` : quiet),
    tile("Refused / s", number(refused), culprit ?? quiet, refused > 0 ? "bad" : ""),
    tile(
      "Waiting in queues",
      number(waiting),
      `${counted(connections, "connection")} open`,
      waiting > 0 ? "warn" : "",
    ),
    store === null
      ? tile("Store", "Memory", "this instance counts alone")
      : store.healthy
        ? tile("Store", "Redis is up", "instances share their counts", "good")
        : tile("Store", "Redis is down", "on_error is in effect", "bad"),
  ];
}

/**
 * @param {string} title
 * @param {Child} detail
 */
function problem(title, detail) {
  return h("div", { class: "alert" }, h("b", {}, title), " ", detail);
}

/** @param {Statistics} statistics */
function problems({ store, reloads, awaiting_restart: settings }) {
  return [
    store?.error && problem("Redis is not answering.", store.error),
    reloads.last_error &&
      problem(
        "The last reload failed, and the earlier version stays in force.",
        h("pre", {}, reloads.last_error),
      ),
    ...reloads.waiting.map(({ file, reason }) =>
      problem("A reload is waiting.", `${file} ${reason}.`),
    ),
    settings.length > 0 && problem("Some changes need a restart:", settings.join(", ")),
  ];
}

/** @param {Rules} rules */
function rulesInForce({ policies, routes, trusted_proxies: proxies, allow, tiers }) {
  const hasGlobal = policies.some((policy) => policy.name === "global");
  /** @param {string[]} lines */
  const code = (lines) => h("div", {}, ...lines.map((line) => h("div", {}, h("code", {}, line))));
  const byRoute = routes.map((route) => {
    const names = [...route.policies, ...(route.global && hasGlobal ? ["global"] : [])].join(", ");
    const cost = route.cost === 1 ? "" : ` at a cost of ${number(route.cost)}`;
    return [h("code", {}, route.pattern), route.exempt ? "exempt" : (names || "none") + cost];
  });
  byRoute.push([
    routes.length > 0 ? "Any other request" : "Every request",
    hasGlobal ? "global" : "none",
  ]);
  /** @type {[string, string[]][]} */
  const lists = [
    ["Trusted proxies", proxies],
    ["Never limited", allow],
  ];
  for (const [name, members] of Object.entries(tiers)) lists.push([`Tier ${name}`, members]);
  const groups = lists
    .filter(([, members]) => members.length > 0)
    .map(([name, members]) => {
      const more = members.length > 20 ? ` and ${number(members.length - 20)} more` : "";
      return [name, code([members.slice(0, 20).join(", ") + more])];
    });
  return [
    table(
      ["Policy", "Limits"],
      policies.map((policy) => [policy.name, code(policy.limits)]),
    ),
    h(
      "div",
      { class: "stack" },
      table(["Route", "Policies"], byRoute),
      groups.length > 0 && table(["Clients", "Members"], groups),
    ),
  ];
}

/** @param {string | null} url `null` under forward-auth */
function welcome(url) {
  const way = url ? "Turnike, not straight to your API" : "the proxy that asks Turnike";
  const text = `Send a request through ${way}, and each policy's chart appears here.`;
  return [
    h("h2", {}, "No requests yet"),
    h("p", { class: "soft" }, text, " Exempt routes and allowed clients are not counted."),
    url && h("pre", {}, `curl -i ${url}`),
  ];
}

class Dashboard {
  #state = h("span", { class: "state soft" }, "Connecting");
  #pause = h("button", { type: "button", "aria-pressed": "false" }, "Pause");
  #alerts = h("div", { class: "stack", role: "alert", hidden: "" });
  #tiles = h("dl", { class: "tiles" });
  #welcome = h("section", { class: "card welcome" });
  #policies = h("div", { class: "columns" });
  #idle = h("p", { class: "soft" });
  #clients = new ClientList();
  #rules = h("div", { class: "columns" });
  #version = h("p", { class: "soft" });
  #figures = h("div", { class: "stack", hidden: "" });
  #gate = tokenGate(() => this.#refresh());
  /** @type {Map<string, PolicyCard>} */
  #cards = new Map();
  #isRefreshing = false;
  #updated = 0;

  constructor() {
    const rules = card("Rules in force", this.#version, this.#rules);
    this.#figures.append(
      this.#tiles,
      this.#welcome,
      this.#policies,
      this.#idle,
      this.#clients.element,
      rules,
    );
    const controls = h(
      "div",
      { class: "row" },
      h("code", { class: "soft" }, location.host),
      this.#state,
      this.#pause,
    );
    const header = h("header", { class: "row apart" }, brand("dashboard"), controls);
    document.body.append(header, h("main", {}, this.#alerts, this.#gate.element, this.#figures));

    this.#pause.addEventListener("click", () => {
      this.#pause.ariaPressed = String(!this.#isPaused);
      if (this.#isPaused) this.#setState(`Paused at ${clock(this.#updated)}`, "soft");
      this.#poll();
    });
    document.addEventListener("visibilitychange", () => this.#poll());
    setInterval(() => this.#poll(), POLL_MILLISECONDS);
    this.#refresh();
  }

  get #isPaused() {
    return this.#pause.ariaPressed === "true";
  }

  #poll() {
    if (!this.#isPaused && !document.hidden && this.#gate.element.hidden) this.#refresh();
  }

  /**
   * @param {string} text
   * @param {string} mood
   */
  #setState(text, mood) {
    this.#state.textContent = text;
    this.#state.className = `state ${mood}`;
  }

  async #refresh() {
    if (this.#isRefreshing) return;
    this.#isRefreshing = true;
    try {
      const [statistics, past, rules, { clients }] = await Promise.all(
        ["statistics", "history", "rules", `most-refused?count=${LISTED_CLIENTS}`].map((name) =>
          call(name),
        ),
      );
      if (this.#isPaused && this.#gate.element.hidden) return;
      this.#show(statistics, past, rules);
      await this.#clients.show(clients, past.end);
    } catch (error) {
      this.#fail(error);
    } finally {
      this.#isRefreshing = false;
    }
  }

  /**
   * @param {Statistics} statistics
   * @param {Past} past
   * @param {Rules} rules
   */
  #show(statistics, past, rules) {
    this.#updated = Date.now() / 1000;
    this.#setState("Live", "good");
    this.#gate.element.hidden = true;
    this.#figures.hidden = false;
    this.#figures.classList.remove("stale");
    update(this.#alerts, problems(statistics));
    update(this.#tiles, headlines(statistics, past));
    update(this.#rules, rulesInForce(rules));
    update(this.#version, [`Turnike ${statistics.version}`]);

    const used = statistics.policies.filter((policy) => policy.admitted + policy.refused > 0);
    used.sort((a, b) => Number(b.name === "global") - Number(a.name === "global"));
    this.#cards = new Map(
      used.map(({ name }) => [name, this.#cards.get(name) ?? new PolicyCard(name)]),
    );
    const cards = [...this.#cards.values()].map((it) => it.element);
    const shown = [...this.#policies.children];
    if (cards.length !== shown.length || cards.some((it, index) => it !== shown[index])) {
      this.#policies.replaceChildren(...cards);
    }
    for (const policy of used) {
      const limits = statistics.limits.filter((limit) => limit.policy === policy.name);
      this.#cards.get(policy.name)?.show(policy, limits, past);
    }
    const idle = rules.policies
      .map((policy) => policy.name)
      .filter((name) => !this.#cards.has(name));
    update(this.#idle, [
      used.length > 0 && idle.length > 0 && `No requests yet under ${idle.join(", ")}.`,
    ]);
    update(this.#welcome, used.length > 0 ? [] : welcome(statistics.proxy_url));
    this.#policies.hidden = used.length === 0;
  }

  /** @param {unknown} error */
  #fail(error) {
    if (error instanceof CallError && error.status === 401) {
      this.#setState("Locked", "soft");
      this.#figures.hidden = true;
      update(this.#alerts, []);
      return this.#gate.open();
    }
    const age = this.#updated > 0 ? `These figures are from ${clock(this.#updated)}. ` : "";
    const cause = error instanceof CallError ? `${error.message} ` : "";
    this.#setState("Offline", "bad");
    this.#figures.classList.add("stale");
    update(this.#alerts, [problem("Turnike is not answering.", `${cause}${age}Still trying.`)]);
  }
}

new Dashboard();
