//! `turnike serve` beside nginx's `limit_req` and Traefik's `rateLimit`: one worker each, in front
//! of one upstream, in CPU time per request. It needs Linux, nginx and Traefik.

mod load;
mod servers;

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use turnike_bench::{Contestant, Expect, Report, Result, Round};

use self::{
    load::Load,
    servers::{Lab, Server},
};

const ROUNDS: usize = 21;

/// The name, the request's first line and body size, the outcome, and the requests in a round.
///
/// nginx's lowest rate is one a minute, so the cell that refuses must end within that.
const CELLS: [(&str, &str, usize, Expect, usize); 4] = [
    ("proxy: GET, admitted", "GET /", 0, Expect::Admitted, 10_000),
    ("proxy: GET, refused", "GET /", 0, Expect::Refused, 10_000),
    ("proxy: POST of 2 kB, admitted", "POST /", 2_000, Expect::Admitted, 5_000),
    ("proxy: GET of 100 kB, admitted", "GET /large", 0, Expect::Admitted, 2_500),
];

pub fn run(report: &mut Report) -> Result {
    if !CELLS.iter().any(|cell| report.wants(cell.0)) {
        return Ok(());
    }
    let cores = sched_getaffinity(None)?;
    let result = race(report, &Lab::new()?, &cores);
    sched_setaffinity(None, &cores)?;
    result
}

/// The proxies get the last core, and the load and the upstream the first. Left to the scheduler,
/// a proxy's cost depends on whom it happens to share a core with.
fn race(report: &mut Report, lab: &Lab, cores: &CpuSet) -> Result {
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| cores.is_set(core)).collect();
    move_to(cores.first())?;
    fs::write(lab.path("large"), vec![b'x'; 100_000])?;
    let upstream = lab.upstream()?;
    for (cell, line, body_bytes, expect, requests) in CELLS {
        if !report.wants(cell) {
            continue;
        }
        let admits = expect == Expect::Admitted;
        move_to(cores.last())?;
        let servers = [
            ("turnike", lab.turnike(&upstream, admits)?),
            ("nginx limit_req", lab.nginx(&upstream, admits)?),
            ("traefik", lab.traefik(&upstream, admits)?),
        ];
        move_to(cores.first())?;
        let mut contestants = Vec::new();
        for (name, server) in &servers {
            let mut load = Load::connect(server.port, line, body_bytes)?;
            contestants.push(Contestant::new(*name, move || {
                round(server, &mut load, requests).unwrap_or_else(|error| panic!("{name}: {error}"))
            }));
        }
        report.race(cell, expect, ROUNDS, contestants)?;
    }
    Ok(())
}

/// Moves this thread, and the processes that it starts from now on.
fn move_to(core: Option<&usize>) -> Result {
    let mut set = CpuSet::new();
    set.set(*core.ok_or("no core")?);
    Ok(sched_setaffinity(None, &set)?)
}

fn round(server: &Server, load: &mut Load, requests: usize) -> Result<Round> {
    let start = server.cpu_time()?;
    let round = load.send(requests)?;
    Ok(Round { time: server.cpu_time()? - start, ..round })
}
