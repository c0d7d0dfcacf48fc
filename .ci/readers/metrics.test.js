import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { serve } from "./server.js";

test("promtool has no complaint about any documented metric", async (t) => {
  const url = await serve(
    t,
    String.raw`
    [policies]
    global = [{ fixed = "1/1h" }, { sliding = "1/1h", shadow = true }]
    'odd "name" \ ş' = { concurrency = 1, queue = 1 }
    [routes]
    '/çay/"/{id}' = 'odd "name" \ ş'
    [store]
    redis = "unix:///nonexistent/turnike.sock"`,
  );
  for (const path of ["/", "/", '/çay/"/1']) await (await fetch(url + path)).text();
  const input = await (await fetch(`${url}/metrics`)).text();

  const page = readFileSync(new URL("../../docs/metrics.md", import.meta.url), "utf8");
  // This server is the library's, and has none of the binary's metrics.
  const [docs] = page.split("[The binary](binary.md) adds its own");
  const names = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1]).sort();
  assert.deepEqual(names(input, /^# TYPE (\S+)/gm), names(docs, /^\| `(api_rate_limit_\w+)`/gm));

  const { status, stdout, stderr } = spawnSync("promtool", ["check", "metrics"], { input });
  assert.deepEqual([status, `${stdout}${stderr}`.trim()], [0, ""]);
});
