//! A client at 127.0.0.1 that asks a hundred times a second, on a kept connection and on new ones.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(5);
const GET: &str = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";
const POST: &str = "POST /open/upload HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nhi";
const METRICS: &str = "GET /metrics HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n";

/// Prints the requests, the failures, the median latencies on a kept and on a new connection, and the
/// longest, in microseconds.
pub fn run(port: u16, admin: u16, time: Duration) {
    let (end, mut kept) = (Instant::now() + time, None);
    let (mut on_kept, mut on_new, mut of_admin, mut failures) = (vec![], vec![], vec![], 0);
    let mut timed = |times: &mut Vec<_>, connection: &mut _, port, request: &str| {
        let start = Instant::now();
        if let Err(error) = ask(connection, port, request) {
            eprintln!("{} failed: {error}", request.lines().next().unwrap_or_default());
            failures += 1;
        }
        times.push(start.elapsed().as_micros());
        thread::sleep(Duration::from_millis(10));
    };
    while Instant::now() < end {
        timed(&mut on_kept, &mut kept, port, GET);
        timed(&mut on_new, &mut None, port, POST);
        if on_kept.len() % 10 == 1 {
            timed(&mut of_admin, &mut None, admin, METRICS);
        }
    }
    let all = [&on_kept[..], &on_new, &of_admin].concat();
    let longest = all.iter().max().unwrap_or(&0);
    println!("{} {failures} {} {} {longest}", all.len(), median(on_kept), median(on_new));
}

fn median(mut times: Vec<u128>) -> u128 {
    times.sort_unstable();
    times.get(times.len() / 2).copied().unwrap_or(0)
}

/// Leaves the connection in `kept` if it got a 200.
fn ask(kept: &mut Option<BufReader<TcpStream>>, port: u16, request: &str) -> io::Result<()> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => {
            BufReader::new(TcpStream::connect_timeout(&([127, 0, 0, 1], port).into(), PATIENCE)?)
        }
    };
    connection.get_ref().set_read_timeout(Some(PATIENCE))?;
    connection.get_ref().write_all(request.as_bytes())?;
    let lines =
        connection.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head: Vec<String> = lines.collect::<io::Result<_>>()?;
    if !head.first().is_some_and(|status| status.starts_with("HTTP/1.1 200")) {
        return Err(io::Error::other(head.first().map_or("closed", String::as_str)));
    }
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    connection.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    *kept = Some(connection);
    Ok(())
}
