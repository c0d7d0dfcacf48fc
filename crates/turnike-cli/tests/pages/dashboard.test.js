import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { closeSync, openSync, writeSync } from "node:fs";
import { createServer } from "node:net";
import { test } from "node:test";
import { MARKUP, assertSound, figure, open, serve } from "./support.js";

const RULES = `
[policies]
global = { fixed = "3/1h" }
exports = { fixed = "1/1h", queue = 2, max_wait = "2h" }
[routes]
"GET /export" = { policy = "exports", global = false }
"/health" = "exempt"
`;

const region = (page, name) => page.getByRole("region", { name, exact: true });

test("an empty dashboard says what to do, and fills as requests come", async (t) => {
  const turnike = await serve(t, RULES);
  const page = await open(t, turnike.url);
  await page.getByRole("heading", { name: "No requests yet" }).waitFor();
  await page.getByText("curl -i http://127.0.0.1:").waitFor();
  await page.getByText("Nobody has been refused").waitFor();
  assert.equal(await figure(page, "Store").innerText(), "Memory");
  const rules = await region(page, "Rules in force").innerText();
  assert.match(rules, /fixed 3\/1h per caller[^]*GET \/export\s+exports\n[^]*exempt/);
  await assertSound(page);

  await turnike.send(8);
  await region(page, "global").getByText("5 of 8 refused").waitFor();
  await region(page, "global").locator("path.refused[d^=M]").waitFor();
  assert(await page.getByRole("heading", { name: "No requests yet" }).isHidden());
  await assertSound(page);
});

test("the charts show what happened before the page was opened, per second", async (t) => {
  const turnike = await serve(t, RULES);
  await turnike.send(11);
  const sum = (counts) => counts.reduce((a, b) => a + b, 0);
  const history = async () => (await fetch(`${turnike.url}api/history`)).json();
  while (sum((await history()).policies.find((it) => it.name === "global")?.refused ?? []) < 8) {
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
  const page = await open(t, turnike.url);
  await region(page, "global").getByRole("img").waitFor();
  await page.getByRole("button", { name: "Pause" }).click();
  await region(page, "global").getByRole("img").focus();
  const bars = [];
  for (let bar = 0; bar < 30; bar++) {
    await page.keyboard.press("ArrowLeft");
    bars.push(await region(page, "global").locator("figcaption b").allInnerTexts());
  }
  // A bar is two seconds wide.
  assert.deepEqual(
    [0, 1].map((series) => 2 * sum(bars.map((bar) => Number(bar[series])))),
    [3, 8],
  );
});

test("the keyboard resets a client, and a refresh does not take the focus", async (t) => {
  const turnike = await serve(t, RULES);
  assert.deepEqual(await turnike.send(5), [200, 200, 200, 429, 429]);
  const page = await open(t, turnike.url);
  const row = page.getByRole("row", { name: "127.0.0.1" });
  await row.getByText("3 of 3").waitFor();
  while (!(await row.locator("button:focus").count())) await page.keyboard.press("Tab");
  await turnike.send(1);
  await row.getByRole("cell", { name: "3", exact: true }).waitFor();
  await page.keyboard.press("Enter");
  await page.getByText("Reset 127.0.0.1.").waitFor();
  await row.getByText("nothing used").waitFor();
  assert.deepEqual(await turnike.send(1), [200]);
});

test("waiters are shown, and any client can be looked up", async (t) => {
  const turnike = await serve(t, RULES);
  await turnike.send(1, "/export");
  const waiters = [1, 2].map(() => turnike.send(1, "/export").catch(() => {}));
  const page = await open(t, turnike.url);
  await region(page, "exports").getByText("2 waiting").waitFor();
  assert.equal(await figure(page, "Waiting in queues").innerText(), "2");
  for (const [client, answer] of [
    ["300.1", "a client is an IP address"],
    ["127.0.0.1", "2 queued"],
  ]) {
    await page.getByRole("searchbox").fill(client);
    await page.keyboard.press("Enter");
    await page.getByText(answer).waitFor();
  }
  turnike.stop();
  await Promise.all(waiters);
});

test("markup and escapes in a client's id stay text, and it can still be reset", async (t) => {
  const secret = "a-secret-that-is-long-enough-for-hs256";
  const turnike = await serve(t, `${RULES}[serve.jwt]\nsecret_env = "SECRET"`, { SECRET: secret });
  const claims = { sub: `${MARKUP}&a=#\x1b[2J\u202e`, exp: Math.floor(Date.now() / 1000) + 3600 };
  const signed = [{ alg: "HS256", typ: "JWT" }, claims]
    .map((it) => Buffer.from(JSON.stringify(it)).toString("base64url"))
    .join(".");
  const headers = {
    authorization: `Bearer ${signed}.${createHmac("sha256", secret).update(signed).digest("base64url")}`,
  };
  await turnike.send(4, "/", { headers });
  const page = await open(t, turnike.url);
  await page.getByText(`user:${MARKUP}&a=#\\u{1b}[2J\\u{202e}`).waitFor();
  await page.getByText("3 of 3").waitFor();
  await page.getByRole("button", { name: "Reset" }).click();
  await page.getByText("nothing used").waitFor();
  assert.deepEqual(await turnike.send(1, "/", { headers }), [200]);
  assert.equal(await page.locator("img").count(), 0);
  await assertSound(page);
});

test("with a token, the page asks for it and shows nothing before", async (t) => {
  const token = "0123456789abcdef0123456789abcdef";
  const turnike = await serve(t, RULES, { TURNIKE_ADMIN_TOKEN: token });
  assert.equal((await fetch(`${turnike.url}api/history`)).status, 401);
  const page = await open(t, turnike.url);
  await page.getByLabel("Admin token").fill("wrong");
  await page.keyboard.press("Enter");
  await page.getByText("That token was not accepted.").waitFor();
  assert(!(await page.content()).includes("3/1h"));
  await assertSound(page);
  await page.getByLabel("Admin token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByText("fixed 3/1h").waitFor();
  await page.reload();
  await page.getByText("fixed 3/1h").waitFor();
  assert.equal(page.url(), turnike.url);
});

test("reloads, failed ones, and a server that has gone are all told", async (t) => {
  const turnike = await serve(t, RULES);
  const page = await open(t, turnike.url);
  turnike.rewrite(RULES.replace("3/1h", "7/1h"));
  await page.getByText("fixed 7/1h").waitFor();
  turnike.rewrite(RULES.replace("3/1h", "often"));
  await page.getByRole("alert").getByText("The last reload failed").waitFor();
  await assertSound(page);
  turnike.stop();
  await page.getByRole("alert").getByText("These figures are from").waitFor();
  assert(await page.getByText("fixed 7/1h").isVisible());
});

test("a reload that waits for its writer is told", async (t) => {
  const turnike = await serve(t, RULES);
  const page = await open(t, turnike.url);
  const writer = openSync(turnike.config, "a");
  writeSync(writer, "\n# More is to come.\n");
  const alert = page.getByRole("alert").getByText("turnike.toml is held open by its writer");
  await alert.waitFor();
  await assertSound(page);
  closeSync(writer);
  await alert.waitFor({ state: "detached" });
});

test("a store that does not answer is told", async (t) => {
  const store = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  await once(store, "listening");
  t.after(() => store.close());
  const turnike = await serve(
    t,
    `${RULES}[store]\nredis = "redis://:hunter2@127.0.0.1:${store.address().port}"`,
  );
  await turnike.send(4);
  const page = await open(t, turnike.url);
  await page.getByRole("alert").getByText("Redis is not answering").waitFor();
  assert.equal(await figure(page, "Store").innerText(), "Redis is down");
  await page.getByRole("row", { name: "127.0.0.1" }).waitFor();
  assert(!(await page.content()).includes("hunter2"));
});
