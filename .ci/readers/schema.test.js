import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import Ajv from "ajv";
import { parse } from "smol-toml";

const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");
const isValid = new Ajv().compile(JSON.parse(read("turnike.schema.json")));

test("the schema accepts the example, and those in the file's reference", () => {
  const blocks = [...read("docs/config.md").matchAll(/```toml\n(.*?)```/gs)].map((it) => it[1]);
  for (const text of [read("examples/turnike.toml"), ...blocks]) {
    assert.ok(isValid(parse(text)), JSON.stringify(isValid.errors));
  }
});

test("the schema rejects mistakes", () => {
  const mistakes = [
    "[policy]",
    'policies.a = { fixed = "100" }',
    'policies.a = { fixed = "5/1m", qeue = 1 }',
    'policies.a = [{ fixed = "5/1m", per = "user" }]',
    'routes."/" = 1',
    "response.status = 200",
  ];
  for (const text of mistakes) assert.ok(!isValid(parse(text)), text);
});
