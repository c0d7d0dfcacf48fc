//! Writing logs, and running the binary on them in a folder of their own.

use std::{
    fs,
    io::Write,
    process::{Command, Output, Stdio},
};

use flate2::{Compression, write::GzEncoder};
use jiff::{Timestamp, tz};
use serde_json::{Value, json};
use tempfile::TempDir;

/// 2026-03-01 00:00:00 UTC
pub(crate) const START: u64 = 1_772_323_200;

/// One request, at a time in milliseconds after [`START`].
#[derive(Clone, Debug)]
pub(crate) struct Hit {
    pub(crate) client: String,
    pub(crate) at: u64,
    pub(crate) takes: u64,
    pub(crate) method: &'static str,
    pub(crate) path: &'static str,
    pub(crate) status: u16,
}

pub(crate) fn hit(client: &str, second: u64) -> Hit {
    Hit {
        client: client.into(),
        at: second * 1000,
        takes: 0,
        method: "GET",
        path: "/",
        status: 200,
    }
}

impl Hit {
    fn start(&self) -> Timestamp {
        Timestamp::from_millisecond((START * 1000 + self.at) as i64).unwrap()
    }

    pub(crate) fn combined(&self) -> String {
        self.combined_in_zone(0)
    }

    pub(crate) fn combined_in_zone(&self, minutes: i32) -> String {
        let zone = tz::Offset::from_seconds(minutes * 60).unwrap().to_time_zone();
        let time =
            self.start().to_zoned_datetime(zone).strftime("%d/%b/%Y:%H:%M:%S %z").to_string();
        let Self { client, method, path, status, .. } = self;
        format!(
            "{client} - - [{time}] \"{method} {path} HTTP/1.1\" {status} 512 \"-\" \"agent/1\"\n"
        )
    }

    pub(crate) fn caddy(&self) -> String {
        self.caddy_with(&json!({}))
    }

    pub(crate) fn caddy_with(&self, headers: &Value) -> String {
        let entry = json!({
            "ts": (START * 1000 + self.at + self.takes) as f64 / 1000.0,
            "logger": "http.log.access.log0",
            "request": {
                "remote_ip": self.client, "client_ip": self.client,
                "method": self.method, "uri": self.path, "headers": headers,
            },
            "duration": self.takes as f64 / 1000.0,
            "status": self.status,
        });
        format!("{entry}\n")
    }

    pub(crate) fn traefik(&self) -> String {
        let entry = json!({
            "ClientAddr": "10.9.9.9:4000", "ClientHost": self.client,
            "RequestMethod": self.method, "RequestPath": self.path,
            "StartUTC": self.start().to_string(), "Duration": self.takes * 1_000_000,
            "DownstreamStatus": self.status,
        });
        format!("{entry}\n")
    }
}

pub(crate) fn log(hits: &[Hit], line: impl FnMut(&Hit) -> String) -> String {
    hits.iter().map(line).collect()
}

/// An hour of bursts on whole seconds, in order, from clients of whom a few are busy.
pub(crate) fn traffic(seed: u64, clients: usize, bursts: usize) -> Vec<Hit> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut hits = Vec::new();
    for _ in 0..bursts {
        let client = (random.f64().powi(3) * clients as f64) as usize;
        let client = format!("198.18.{}.{}", client / 256, client % 256);
        let mut second = random.u64(..3600);
        for _ in 0..=(random.f64().powi(4) * 30.0) as usize {
            second += random.u64(..4);
            hits.push(Hit { takes: random.u64(1..5000), ..hit(&client, second) });
        }
    }
    hits.sort_by_key(|hit| hit.at);
    hits
}

pub(crate) fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// A working directory with a `turnike.toml`.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new(rules: &str) -> Self {
        Self(TempDir::new().unwrap()).with("turnike.toml", rules)
    }

    pub(crate) fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub(crate) fn pipe(&self, args: &str, input: &[u8]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_turnike"));
        command.current_dir(&self.0).arg("replay").args(args.split_whitespace());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    /// The output of a run that succeeds.
    pub(crate) fn text(&self, args: &str) -> String {
        let output = self.pipe(args, b"");
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.text(&format!("--json {args}"))).unwrap()
    }

    /// The message of a run that ends with `status`.
    pub(crate) fn error(&self, status: i32, args: &str) -> String {
        let output = self.pipe(args, b"");
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

/// Rules with one global limit, whose keys are `limit`.
pub(crate) fn global(limit: &str) -> String {
    format!("[policies]\nglobal = {{ {limit} }}\n")
}

/// The JSON report of one log.
pub(crate) fn replay(rules: &str, log: impl AsRef<[u8]>) -> Value {
    Folder::new(rules).with("access.log", log).json("access.log")
}

pub(crate) fn numbers<const N: usize>(report: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| report[name].as_u64().unwrap_or_else(|| panic!("no {name} in {report:#}")))
}

pub(crate) fn policy<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["policies"].as_array().unwrap().iter().find(|policy| policy["name"] == name).unwrap()
}

pub(crate) fn has_note(report: &Value, words: &str) -> bool {
    report["notes"].as_array().unwrap().iter().any(|note| note.as_str().unwrap().contains(words))
}

/// A report without what depends on how its requests were written down.
pub(crate) fn results(mut report: Value) -> Value {
    for name in ["logs", "notes", "skipped_lines", "first_skipped"] {
        report.as_object_mut().unwrap().remove(name).unwrap();
    }
    report
}
