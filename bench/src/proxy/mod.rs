//! `turnike serve` beside nginx's `limit_req` and Traefik's `rateLimit`, in front of one upstream,
//! in CPU time per request. It needs Linux, nginx and Traefik.

mod cells;
mod clients;
mod load;
mod process;
mod servers;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use turnike_bench::{Contestant, Report, Result, Round};

use self::{
    cells::{CELLS, Cell, Peer, ROUNDS},
    load::Load,
    process::Server,
    servers::Lab,
};

pub fn run(report: &mut Report) -> Result {
    if !CELLS.iter().any(|cell| report.wants(cell.name)) {
        return Ok(());
    }
    let cores = sched_getaffinity(None)?;
    let result = race(report, &Lab::new()?, &cores);
    sched_setaffinity(None, &cores)?;
    result
}

/// The proxies get the last cores, one a worker, and the load and the upstream the first. Left to
/// the scheduler, a proxy's cost depends on whom it happens to share a core with.
fn race(report: &mut Report, lab: &Lab, cores: &CpuSet) -> Result {
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| cores.is_set(core)).collect();
    move_to(&cores[..1])?;
    let upstream = lab.upstream()?;
    for cell in CELLS {
        if !report.wants(cell.name) {
            continue;
        }
        move_to(&cores[cores.len().saturating_sub(cell.workers)..])?;
        let mut servers = vec![("turnike", lab.turnike(&upstream, cell)?, *cell)];
        for peer in cell.peers {
            let plain = Cell { jwt: None, ..*cell };
            servers.push(match peer {
                Peer::Nginx => ("nginx limit_req", lab.nginx(&upstream, cell)?, *cell),
                Peer::Traefik => ("traefik", lab.traefik(&upstream, cell)?, *cell),
                Peer::WithoutJwt => {
                    ("turnike without JWTs", lab.turnike(&upstream, &plain)?, plain)
                }
            });
        }
        move_to(&cores[..1])?;
        let mut contestants = Vec::new();
        for (name, server, cell) in &servers {
            let mut load = Load::connect(server.port, cell, &lab.clients)?;
            contestants.push(Contestant::new(*name, move || {
                round(server, &mut load, cell).unwrap_or_else(|error| panic!("{name}: {error}"))
            }));
        }
        report.race(cell.name, cell.expect, ROUNDS, contestants)?;
    }
    Ok(())
}

/// Moves this thread, and the processes that it starts from now on.
fn move_to(cores: &[usize]) -> Result {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    Ok(sched_setaffinity(None, &set)?)
}

fn round(server: &Server, load: &mut Load, cell: &Cell) -> Result<Round> {
    let start = server.cpu_time()?;
    let round = load.send(cell.requests)?;
    Ok(Round { time: server.cpu_time()? - start, ..round })
}
