import { spawn } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** Serves `config` until the test ends, and returns the server's URL. */
export async function serve(test, config) {
  const directory = mkdtempSync(join(tmpdir(), "turnike-"));
  const path = join(directory, "turnike.toml");
  writeFileSync(path, config);
  const stdio = ["ignore", "pipe", "inherit"];
  const server = spawn(process.env.TURNIKE_EXAMPLE, [path, "127.0.0.1:0"], { stdio });
  test.after(() => {
    server.kill();
    rmSync(directory, { recursive: true });
  });
  for await (const url of createInterface(server.stdout)) return url;
  throw new Error("the server did not start");
}
