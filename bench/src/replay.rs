//! `turnike replay` as users run it, beside the awk one-liner that it replaces.

use std::{
    env, fs,
    io::{self, BufWriter, Read, Write},
    net::Ipv4Addr,
    process::{self, ChildStdin, Command, Stdio},
    time::Duration,
};

use jiff::Timestamp;
use serde::Deserialize;
use turnike_bench::{Contestant, Expect, Report, Result, Round};
use wait4::Wait4;

const LINES: u64 = 1_000_000;
const ROUNDS: usize = 3;

/// Counts by calendar minute, which needs no reordering: far less than a replay does.
const AWK: &str = r#"{ if (++seen[$1, substr($4, 2, 17)] > 20) refused++ }
    END { printf "{\"admitted\": %d, \"refused\": %d}", NR - refused, refused }"#;

/// The logs to time: a name, requests a second and clients.
const SITES: [(&str, u64, u32); 3] =
    [("quiet", 2, 10_000), ("busy", 100, 10_000), ("very busy", 2000, 500_000)];

#[derive(Deserialize)]
struct Counts {
    admitted: u64,
    refused: u64,
}

pub fn run(report: &mut Report) -> Result {
    let turnike = turnike_bench::build()?;
    let replay = || {
        let mut command = Command::new(&turnike);
        command.args(["replay", "--json", "--limit", "20/1m"]);
        command
    };
    let path = env::temp_dir().join(format!("turnike-bench-{}.log", process::id()));
    for (name, rate, clients) in SITES {
        let cell = format!("replay, 1M lines, {name}: {rate}/s, {}k clients", clients / 1000);
        if !report.wants(&cell) {
            continue;
        }
        write_log(fs::File::create(&path)?, LINES, rate, clients)?;
        let round = |command: &mut Command| {
            measure(command.arg(&path), |_| Ok(())).expect("a contestant failed").0
        };
        let contestants = [
            Contestant::new("turnike", || round(&mut replay())),
            Contestant::new("awk", || round(Command::new("awk").arg(AWK).env("LC_ALL", "C"))),
        ];
        let result = report.race(&cell, Expect::Mixed, ROUNDS, contestants);
        fs::remove_file(&path)?;
        result?;
    }

    let cell = "replay, peak memory, 10M lines: 100/s, 10k clients";
    if report.wants(cell) {
        let megabytes = |lines| -> Result<f64> {
            let (round, bytes) =
                measure(&mut replay(), |pipe| write_log(pipe, lines, 100, 10_000))?;
            let is_whole = round.admitted + round.refused == lines;
            is_whole.then_some(bytes as f64 / 1e6).ok_or_else(|| "lines were lost".into())
        };
        report.record(cell, "itself at 1M lines", "MB", megabytes(10 * LINES)?, megabytes(LINES)?);
    }
    Ok(())
}

/// Runs a command to its end, and gives its counts and CPU time, and its peak memory in bytes.
fn measure(
    command: &mut Command,
    feed: impl FnOnce(ChildStdin) -> io::Result<()>,
) -> Result<(Round, u64)> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    feed(child.stdin.take().ok_or("no pipe")?)?;
    let mut output = Vec::new();
    child.stdout.take().ok_or("no pipe")?.read_to_end(&mut output)?;
    let usage = child.wait4()?.rusage;
    let Counts { admitted, refused } = serde_json::from_slice(&output)?;
    let time: Duration = usage.utime + usage.stime;
    Ok((Round { time, admitted, refused }, usage.maxrss))
}

/// Combined lines of about 230 bytes. A few clients send most, and one line in ten is up to 30 s
/// out of order.
fn write_log(output: impl Write, lines: u64, rate: u64, clients: u32) -> io::Result<()> {
    let (mut output, mut random) = (BufWriter::new(output), fastrand::Rng::with_seed(1));
    for line in 0..lines {
        let client = (random.f64().powi(8) * f64::from(clients)) as u32;
        let client = Ipv4Addr::from_bits(0x6440_0000 + client);
        let delay = if random.u8(..10) == 0 { random.u64(..30) } else { 0 };
        let time = Timestamp::from_second((1_772_323_200 + line / rate - delay) as i64);
        let time = time.map_err(io::Error::other)?.strftime("%d/%b/%Y:%H:%M:%S");
        let (product, bytes) = (random.u32(..100_000), random.u32(..50_000));
        writeln!(
            output,
            "{client} - - [{time} +0000] \"GET /api/products/{product}?fields=name,price HTTP/1.1\" \
             200 {bytes} \"https://shop.example/catalogue\" \"Mozilla/5.0 (X11; Linux x86_64; \
             rv:140.0) Gecko/20100101 Firefox/140.0\""
        )?;
    }
    output.flush()
}
