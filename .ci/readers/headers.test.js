import assert from "node:assert/strict";
import { test } from "node:test";

import { getRateLimit } from "ratelimit-header-parser";

import { serve } from "./server.js";

const HOUR = 3_600_000;

for (const style of ["x-ratelimit", "ietf"]) {
  test(`ratelimit-header-parser reads the ${style} headers`, async (t) => {
    const url = await serve(
      t,
      `policies.global = [{ sliding = "100/1m" }, { fixed = "2/1h" }]
       response.headers = ["${style}"]`,
    );
    const start = Date.now();
    for (const [status, remaining] of [[200, 1], [200, 0], [429, 0]]) {
      const response = await fetch(url);
      const read = getRateLimit(response);
      assert.deepEqual([response.status, read.limit, read.remaining], [status, 2, remaining]);
      assert.ok(read.reset >= start + HOUR - 1000 && read.reset <= Date.now() + HOUR + 2000);
      assert.equal(read.retryAfter > 0, status === 429);
    }
  });
}
