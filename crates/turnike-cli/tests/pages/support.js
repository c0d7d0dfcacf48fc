// The binary, a browser, and the checks that both pages must pass.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { pathToFileURL } from "node:url";
import axe from "axe-core";
import { chromium } from "playwright-core";

const { TURNIKE, CHROMIUM } = process.env;
assert(TURNIKE && CHROMIUM, "run these tests through .ci/checks/pages");

export const MARKUP = `</script><img/src=x/onerror=document.title='run'>`;

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
after(() => browser.close());

function folder(t, files) {
  const path = mkdtempSync(join(tmpdir(), "turnike-"));
  t.after(() => rmSync(path, { recursive: true }));
  for (const [name, content] of Object.entries(files)) writeFileSync(join(path, name), content);
  return path;
}

/** Opens `url`. The page's `faults` are its script errors, policy violations and foreign loads. */
export async function open(t, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1200, height: 800 }, ...options });
  t.after(() => page.close());
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.message));
  page.on(
    "console",
    (line) => /Content Security/.test(line.text()) && page.faults.push(line.text()),
  );
  page.on("request", (request) => request.url().startsWith(url) || page.faults.push(request.url()));
  await page.goto(url);
  return page;
}

/** No faults, no sideways scrolling and nothing that axe objects to, in each look. */
export async function assertSound(page) {
  await page.evaluate(axe.source);
  for (const [colorScheme, width] of [
    ["light", 1200],
    ["dark", 340],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    const { violations } = await page.evaluate("axe.run()");
    assert.deepEqual(
      violations.map((it) => `${it.id}: ${it.nodes[0].html}`),
      [],
      colorScheme,
    );
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width);
    const background = await page.evaluate("getComputedStyle(document.body).backgroundColor");
    assert.equal(background.match(/\d+/)[0] < 128, colorScheme === "dark");
  }
  assert.deepEqual(page.faults, []);
}

export const figure = (page, name) =>
  page.locator(".tile", { has: page.getByText(name, { exact: true }) }).locator(".figure");

/** Replays `log` and gives the address of the page, and the JSON report. */
export function replay(t, rules, log) {
  const cwd = folder(t, { "turnike.toml": rules, "access.log": log });
  const json = execFileSync(TURNIKE, ["replay", "access.log", "--json", "--html", "out.html"], {
    cwd,
  });
  return { url: pathToFileURL(join(cwd, "out.html")).href, report: JSON.parse(json) };
}

/** Serves `rules` in front of an upstream that answers at once. */
export async function serve(t, rules, env = {}) {
  const upstream = createServer((_, response) => response.end()).listen(0, "127.0.0.1");
  await once(upstream, "listening");
  const cwd = folder(t, { "turnike.toml": rules });
  const options = `--listen 127.0.0.1:0 --admin 127.0.0.1:0 --log-format json --workers 1 --upstream http://127.0.0.1:${upstream.address().port}`;
  const server = spawn(TURNIKE, ["serve", ...options.split(" ")], {
    cwd,
    env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  const stop = () => server.kill("SIGKILL");
  t.after(() => (stop(), upstream.close()));
  const { address, admin } = await new Promise((resolve, reject) => {
    let log = "";
    createInterface(server.stderr).on("line", (line) => {
      log += line;
      if (line.includes('"listening"')) resolve(JSON.parse(line));
    });
    server.on("close", () => reject(new Error(log)));
  });
  return {
    url: `http://${admin}/`,
    stop,
    config: join(cwd, "turnike.toml"),
    rewrite: (text) => writeFileSync(join(cwd, "turnike.toml"), text),
    /** Sends `count` requests in turn, and gives their statuses. */
    async send(count, path = "/", init = {}) {
      const statuses = [];
      while (statuses.length < count) {
        const response = await fetch(`http://${address}${path}`, init);
        await response.arrayBuffer();
        statuses.push(response.status);
      }
      return statuses;
    },
  };
}
