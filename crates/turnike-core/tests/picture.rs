//! The manual's picture of a burst is drawn from the limiter's own answers. `UPDATE_PICTURE=1`
//! writes it again.

use std::{env, fmt::Write, fs, time::Duration};

use turnike_core::{Limit, Limiter, ManualClock, SECOND};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/images/bursts.svg");

/// In milliseconds: one early request, a burst across the tenth second, and then one a second.
fn arrivals() -> impl Iterator<Item = u64> {
    [0].into_iter().chain((7600..=12_400).step_by(200)).chain((14_000..=24_000).step_by(1000))
}

fn x(millis: u64) -> u64 {
    150 + millis * 30 / 1000
}

fn draw() -> Result<String, Box<dyn std::error::Error>> {
    let mut svg = String::from(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 290" font-family="sans-serif" font-size="13" fill="#24292f">
<rect width="900" height="290" rx="8" fill="#fff"/>
<text x="20" y="28" font-size="15" font-weight="bold">The same requests under a limit of 10 per 10 s</text>
<text x="870" y="28" text-anchor="end"><tspan fill="#0969da">above the line: admitted</tspan><tspan dx="20" fill="#bc4c00">below: refused</tspan></text>
"##,
    );
    for second in (0..=24).step_by(2) {
        let x = x(second * 1000);
        writeln!(
            svg,
            r##"<path d="M{x} 48V255" stroke="#eaeef2"/><text x="{x}" y="274" text-anchor="middle" fill="#57606a">{second} s</text>"##
        )?;
    }
    for (limit, y) in [Limit::fixed, Limit::sliding, Limit::bucket].into_iter().zip([82, 152, 222])
    {
        let (limit, clock) = (limit(10, 10 * SECOND), ManualClock::new());
        let name = limit.algorithm.ok_or("no algorithm")?;
        let limiter = Limiter::builder(limit).clock(clock.clone()).build()?;
        let mut of_burst = 0;
        for millis in arrivals() {
            clock.advance(Duration::from_millis(millis) - clock.elapsed());
            let is_admitted = limiter.try_acquire(()).is_ok();
            of_burst += u32::from(is_admitted && (1..13_000).contains(&millis));
            let (colour, length) = if is_admitted { ("#0969da", -20) } else { ("#bc4c00", 20) };
            writeln!(
                svg,
                r#"<path d="M{} {y}v{length}" stroke="{colour}" stroke-width="4"/>"#,
                x(millis)
            )?;
        }
        writeln!(
            svg,
            r##"<path d="M140 {y}H880" stroke="#57606a"/><text x="20" y="{}" font-weight="bold">{name}</text>"##,
            y - 2
        )?;
        writeln!(
            svg,
            r##"<text x="20" y="{}" fill="#57606a">{of_burst} of the burst</text>"##,
            y + 15
        )?;
    }
    Ok(svg + "</svg>\n")
}

#[test]
fn the_picture_shows_what_the_algorithms_do() {
    let picture = draw().unwrap();
    if env::var_os("UPDATE_PICTURE").is_some() {
        fs::write(PATH, &picture).unwrap();
    }
    assert_eq!(fs::read_to_string(PATH).unwrap(), picture);
}
