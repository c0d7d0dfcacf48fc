// The dashboard's list of clients: the most refused, and one that was looked up.
/* exported ClientList, LISTED_CLIENTS */

/**
 * @typedef {{client: string, resettable: boolean, refusals: number, policy: string, limit: string,
 *   last_refused: number}} RefusedLately
 * @typedef {{policy: string, description: string, route: string | null, limit: number,
 *   remaining: number, reset_after_seconds: number, queued: number}} Usage
 */

const LISTED_CLIENTS = 10;
const SHOWN_LIMITS = 3;

/**
 * Spells out the characters that are invisible or would reorder the line.
 * @param {string} text
 */
function visible(text) {
  const unseen = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;
  return text.replace(unseen, (it) => `\\u{${it.codePointAt(0)?.toString(16)}}`);
}

/**
 * @param {string} client
 * @returns {Promise<{client: string, limits: Usage[]}>}
 */
function inspect(client) {
  return call(`inspect?${new URLSearchParams({ client })}`);
}

/** @param {Usage} usage */
function gauge({
  policy,
  description,
  route,
  limit,
  remaining,
  reset_after_seconds: reset,
  queued,
}) {
  const bar = h("span");
  bar.style.width = `${100 * (1 - remaining / limit)}%`;
  const facts = [route ? `${policy} (${route})` : policy];
  if (reset > 0) facts.push(`resets in ${span(Math.ceil(reset))}`);
  if (queued > 0) facts.push(`${number(queued)} queued`);
  return h(
    "div",
    { class: "usage", title: description },
    h("span", { class: `gauge ${remaining === 0 ? "refused" : "admitted"}` }, bar),
    h("span", {}, `${number(limit - remaining)} of ${number(limit)}`),
    h("span", { class: "soft" }, facts.join(", ")),
  );
}

/**
 * @param {Usage[] | undefined} limits
 * @param {number} most
 */
function usageCell(limits, most) {
  if (!limits?.length) return h("span", { class: "soft" }, limits ? "nothing used" : "unknown");
  const fullest = limits.toSorted((a, b) => a.remaining / a.limit - b.remaining / b.limit);
  const more =
    limits.length > most && h("span", { class: "soft" }, `and ${limits.length - most} more`);
  return h("div", {}, ...fullest.slice(0, most).map(gauge), more);
}

class ClientList {
  #list = h("div");
  #message = h("p", { role: "status" });
  /** @type {RefusedLately[]} */
  #refused = [];
  /** @type {string | undefined} */
  #sought;
  #now = 0;
  #drawing = 0;

  constructor() {
    const placeholder = "203.0.113.7 or user:42";
    const input = h("input", {
      type: "search",
      placeholder,
      "aria-label": "Client",
      spellcheck: "false",
    });
    const search = h("form", { class: "row", role: "search" }, input, h("button", {}, "Look up"));
    search.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#act(async () => {
        this.#sought = input.value.trim() ? (await inspect(input.value.trim())).client : undefined;
        return "";
      });
    });
    this.#list.addEventListener("click", ({ target }) => {
      const client = target instanceof HTMLButtonElement && target.value;
      if (!client) return;
      this.#act(async () => {
        const { limits } = await call("reset", { client });
        return limits.length > 0
          ? `Reset ${visible(client)}.`
          : `${visible(client)} had nothing to reset.`;
      });
    });
    this.element = card("Most refused clients", search, this.#message, this.#list);
  }

  /**
   * @param {RefusedLately[]} refused
   * @param {number} now the server's Unix time
   */
  show(refused, now) {
    // Rows must not move under someone who is about to press Reset.
    const isInUse = this.#refused.length > 0 && this.#list.matches(":hover, :has(:focus-visible)");
    const inPlace = this.#refused.map(
      (old) => refused.find((it) => it.client === old.client) ?? old,
    );
    this.#refused = isInUse ? inPlace : refused;
    this.#now = now;
    return this.#draw();
  }

  /** @param {() => Promise<string>} action gives the words for its result */
  async #act(action) {
    try {
      this.#message.textContent = await action();
      this.#message.className = "good";
    } catch (error) {
      this.#message.textContent =
        error instanceof CallError ? error.message : "Turnike did not answer.";
      this.#message.className = "bad";
    }
    await this.#draw();
  }

  async #draw() {
    const drawing = ++this.#drawing;
    const clients = [...new Set([this.#sought ?? [], this.#refused.map((it) => it.client)].flat())];
    const usages = await Promise.all(clients.map((it) => inspect(it).catch(() => undefined)));
    if (drawing !== this.#drawing) return;
    const rows = clients.map((client, index) => this.#row(client, usages[index]?.limits));
    const columns = ["Client", "#Refused", "Latest", "Usage", "#Action"];
    const nobody = h("p", { class: "soft" }, "Nobody has been refused in the last hour.");
    update(this.#list, [rows.length > 0 ? table(columns, rows) : nobody]);
  }

  /**
   * @param {string} client
   * @param {Usage[] | undefined} limits
   */
  #row(client, limits) {
    const refused = this.#refused.find((it) => it.client === client);
    const age = refused && this.#now - refused.last_refused;
    return [
      h("code", {}, visible(client)),
      refused && number(refused.refusals),
      refused && `${!age || age < 3 ? "just now" : `${span(age)} ago`}, by ${refused.policy}`,
      usageCell(limits, client === this.#sought ? Infinity : SHOWN_LIMITS),
      refused?.resettable === false && client !== this.#sought
        ? h("span", { class: "soft" }, `No reset: ${refused.limit}`)
        : h(
            "button",
            { type: "button", value: client, "aria-label": `Reset ${visible(client)}` },
            "Reset",
          ),
    ];
  }
}
