import assert from "node:assert/strict";
import { test } from "node:test";
import { MARKUP, assertSound, figure, open, replay } from "./support.js";

const line = (client, second, path = "/") =>
  `${client} - - [01/Mar/2026:10:00:${String(second).padStart(2, "0")} +0000] "GET ${path} HTTP/1.1" 200 5\n`;

// In its own second, the nth of 40 clients sends n requests.
const STAIRS = Array.from({ length: 40 }, (_, n) => line(`192.0.2.${n + 1}`, n).repeat(n + 1)).join(
  "",
);
const RULES = `[policies]\nglobal = { sliding = "30/1m" }\n`;

test("the page shows the figures, and loads nothing", async (t) => {
  const page = await open(t, replay(t, RULES, STAIRS).url);
  const figures = ["Requests", "Admitted", "Refused", "Clients affected"].map((it) =>
    figure(page, it).innerText(),
  );
  assert.deepEqual(await Promise.all(figures), ["820", "765", "55", "10"]);
  assert.match(await page.locator("tbody tr").first().innerText(), /^192\.0\.2\.40\s+10\s+40\s/);
  await page.locator("path.refused").first().waitFor();
  const bars = await page.locator("path.refused").first().getAttribute("d");
  const heights = [...bars.matchAll(/v([\d.]+)/g)].map((it) => Number(it[1]));
  assert.deepEqual(
    heights.map((it) => Math.round(it / heights[0])),
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
  );
  await assertSound(page);
});

test("the keyboard reads a chart and tries other limits", async (t) => {
  const page = await open(t, replay(t, RULES, STAIRS).url);
  for (const key of ["Tab", "End", "ArrowLeft"]) await page.keyboard.press(key);
  assert.match(
    await page.locator("figcaption").first().innerText(),
    /^30 admitted\s+9 refused\s+1 Mar 2026, 10:00:38$/,
  );

  const verdict = page.locator("output");
  assert.match(await verdict.innerText(), /10 of 40 clients/);
  for (const key of ["Tab", "Tab", "ArrowUp", "ArrowUp", "ArrowUp"]) await page.keyboard.press(key);
  assert.match(await verdict.innerText(), /7 of 40 clients/);
  assert.equal(replay(t, RULES.replace("30", "33"), STAIRS).report.clients_refused, 7);
  assert.match(await page.locator("figcaption").nth(1).innerText(), /^33 untouched\s+7 over/);
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  assert.match(await verdict.innerText(), / 0 of 40 clients/);
});

test("markup in a path, a policy or an unreadable line stays text", async (t) => {
  const rules = `${RULES}"${MARKUP}" = [{ fixed = "1/1m", per = "everyone" }, { concurrency = 1 }]
    idle = { fixed = "1/1m" }\n[routes]\n"/{*rest}" = "${MARKUP}"\n"/idle" = "idle"`;
  const log = `${line("192.0.2.1", 0, `/${MARKUP}\x1b[2J`).repeat(2)}<b>bold</b>\n`;
  const page = await open(t, replay(t, rules, log).url);
  const text = await page.locator("main").innerText();
  for (const shown of [
    `GET /${MARKUP}\\u{1b}[2J`,
    `Policy ${MARKUP}`,
    "line 3",
    "<b>bold</b>",
    "Not judged",
  ]) {
    assert(text.includes(shown), shown);
  }
  assert.equal(await page.locator("img").count(), 0);
  await assertSound(page);
});

test("one admitted request makes a page too", async (t) => {
  const page = await open(t, replay(t, RULES, line("2001:db8::1", 0)).url);
  await page.getByText("would have refused nobody").waitFor();
  await page.locator("path.admitted").waitFor();
  assert.doesNotMatch(await page.locator("main").innerHTML(), /NaN|undefined|Infinity/);
  await assertSound(page);
});
