//! The clients of `scripts/soak`. They speak only to loopback.

mod honest;
mod hostile;

use std::{env, process::ExitCode, time::Duration};

const USAGE: &str = "usage: soak list | soak (honest | ATTACK | all) PORT ADMIN_PORT SECONDS";

fn main() -> ExitCode {
    match run(&Vec::from_iter(env::args().skip(1))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[String]) -> Result<(), Box<dyn std::error::Error>> {
    if args == ["list"] {
        hostile::Attack::ALL.iter().for_each(|attack| println!("{attack:?}"));
        return Ok(());
    }
    let [role, port, admin, seconds] = args else { return Err(USAGE.into()) };
    let (port, admin, time) =
        (port.parse()?, admin.parse()?, Duration::from_secs(seconds.parse()?));
    if role == "honest" {
        honest::run(port, admin, time);
        return Ok(());
    }
    let mut attacks = hostile::Attack::ALL.to_vec();
    attacks.retain(|attack| role == "all" || *role == format!("{attack:?}"));
    if attacks.is_empty() {
        return Err(USAGE.into());
    }
    Ok(hostile::run(&attacks, port, admin, time)?)
}
