//! One store for callers on any runtime, or on none.

use std::thread;

use futures_util::{FutureExt, future::join_all};
use tokio::runtime::{Builder, Runtime};
use turnike_core::{HOUR, Limit, SharedLimiter};

use crate::support::{MILLISECOND, Server, eventually, remaining, store, strict};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn connections(server: &Server) -> usize {
    server
        .run::<String>("CLIENT LIST")
        .lines()
        .filter(|client| client.contains("cmd=eval") || client.contains("cmd=info"))
        .count()
}

/// Asks until the calling runtime has a connection of its own.
async fn open_shortcut(server: &Server, limiter: &SharedLimiter) {
    eventually("it is used", async || limiter.usage("k").await.is_ok() && connections(server) == 2)
        .await;
}

#[test]
#[ignore = "needs redis-server"]
fn runtimes_come_and_go_and_plain_threads_need_none() {
    let server = Server::start();
    // The runtime in which the store was made is gone before it is used.
    let limiter =
        runtime().block_on(async { strict(Limit::fixed(1000, HOUR), store(server.settings())) });
    let admitted = async |tries| {
        let mut admitted = 0;
        for _ in 0..tries {
            admitted += u32::from(limiter.try_acquire("k").await.is_ok());
        }
        admitted
    };
    let total: u32 = thread::scope(|scope| {
        let workers = [
            scope.spawn(|| runtime().block_on(admitted(400))),
            scope.spawn(|| (0..20).map(|_| runtime().block_on(admitted(20))).sum()),
            scope.spawn(|| {
                Builder::new_multi_thread().enable_io().build().unwrap().block_on(admitted(400))
            }),
            scope.spawn(|| pollster::block_on(admitted(400))),
        ];
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    assert_eq!(total, 1000);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_caller_that_blocks_its_runtime_is_answered() {
    let server = Server::start();
    let limiter = strict(Limit::fixed(100, HOUR), store(server.settings()));
    open_shortcut(&server, &limiter).await;
    for _ in 0..20 {
        pollster::block_on(limiter.try_acquire("k")).unwrap();
    }
    assert_eq!(remaining(&limiter, "k").await, 80);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_runtime_that_is_blocked_past_the_timeout_is_no_outage() {
    let (server, timeout) = (Server::start(), 500 * MILLISECOND);
    let limiter = strict(Limit::fixed(1000, HOUR), store(server.settings().timeout(timeout)));
    open_shortcut(&server, &limiter).await;
    server.signal("STOP");
    let mut requests = Box::pin(join_all((0..20).map(|_| limiter.try_acquire("k"))));
    assert!(requests.as_mut().now_or_never().is_none());
    tokio::time::sleep(MILLISECOND).await;
    server.signal("CONT");
    thread::sleep(2 * timeout);
    assert!(requests.await.iter().all(Result::is_ok));
    assert_eq!(remaining(&limiter, "k").await, 980);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_burst_takes_few_calls_and_one_write_a_key() {
    for has_shortcut in [false, true] {
        let server = Server::start();
        let limiter = strict(Limit::bucket(1000, HOUR), store(server.settings()));
        if has_shortcut {
            open_shortcut(&server, &limiter).await;
        } else {
            pollster::block_on(limiter.usage("k")).unwrap();
        }
        // While the server is stopped, no answer makes room for a call that is not full.
        server.run::<()>("CONFIG RESETSTAT");
        server.signal("STOP");
        let mut requests = Vec::from_iter((0..2000).map(|key| Box::pin(limiter.try_acquire(key))));
        assert!(requests.iter_mut().all(|request| request.now_or_never().is_none()));
        server.signal("CONT");
        assert!(join_all(requests).await.iter().all(Result::is_ok));
        let calls = server.calls("evalsha");
        assert!((4..=10).contains(&calls), "{calls} calls");
        assert!(server.calls("time") <= calls + 1 && server.calls("mget") <= calls + 1);
        assert_eq!(server.calls("set") + server.calls("setrange"), 2000);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_runtime_that_stops_in_the_middle_of_a_call_holds_nobody_up() {
    let server = Server::start();
    let (limiter, stopped) = (strict(Limit::fixed(100, HOUR), store(server.settings())), runtime());
    let mut request = Box::pin(limiter.try_acquire("k"));
    stopped.block_on(async {
        open_shortcut(&server, &limiter).await;
        server.signal("STOP");
        assert!(request.as_mut().now_or_never().is_none());
        tokio::time::sleep(MILLISECOND).await;
    });
    server.signal("CONT");
    pollster::block_on(limiter.try_acquire("k")).unwrap();
    stopped.block_on(request).unwrap();
    assert_eq!(pollster::block_on(remaining(&limiter, "k")), 98);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_permit_dropped_on_a_plain_thread_returns_by_the_flush() {
    let server = Server::start();
    let store = store(server.settings());
    let permit = strict(Limit::concurrency(1), store.clone()).try_acquire("k").await.unwrap();
    assert_eq!(server.keys().len(), 1);
    thread::scope(|scope| {
        scope.spawn(|| {
            drop(permit);
            pollster::block_on(store.flush());
        });
    });
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dropped_store_sends_what_it_has_and_disconnects() {
    let server = Server::start();
    let limiter = strict(Limit::fixed(100, HOUR), store(server.settings()));
    open_shortcut(&server, &limiter).await;
    limiter.try_reserve("k", 5).await.unwrap().refund();
    drop(limiter);
    eventually("it has left", async || connections(&server) == 0).await;
    assert_eq!(server.keys(), [""; 0]);
}
