//! Logins, rights, and mistakes that will not heal.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use turnike_core::{HOUR, Limit, OnError};
use turnike_redis::RedisSettings;

use crate::support::{
    GENEROUS, Log, Server, Traffic, assert_counts, complaint, eventually, store, strict,
};

/// As the docs give them.
const RIGHTS: [&str; 8] =
    ["~turnike:*", "+eval", "+evalsha", "+time", "+mget", "+set", "+setrange", "+del"];

fn login(login: &str, server: &Server) -> RedisSettings {
    RedisSettings::new(format!("redis://{login}@127.0.0.1:{}", server.port)).timeout(GENEROUS)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn passwords() {
    let (log, server) = (Log::capture(), Server::with("requirepass s3cret/#@"));
    assert_counts(login(":s3cret%2F%23%40", &server)).await;
    assert!(
        complaint(login(":s3cret-typo", &server))
            .await
            .contains("refused the user name or password")
    );
    assert!(complaint(server.settings()).await.contains("wants a password"));
    let lines = log.about(server.port);
    assert!(
        lines.len() == 2
            && lines.iter().all(|line| line.contains("ERROR") && !line.contains("s3cret")),
        "{lines:#?}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_at_maxclients_is_full_whatever_the_login() {
    let (log, server) = (Log::capture(), Server::start());
    let mut only = server.connection().unwrap();
    redis::cmd("CONFIG").arg(&["SET", "maxclients", "1"]).exec(&mut only).unwrap();
    for (login, database) in [("", 0), ("", 2), (":pw@", 0), ("app:pw@", 2)] {
        let url = format!("redis://{login}127.0.0.1:{}/{database}", server.port);
        let complaint = complaint(RedisSettings::new(url).timeout(GENEROUS)).await;
        assert!(complaint.contains("raise its maxclients"), "{login} {database}: {complaint}");
    }
    let lines = log.about(server.port);
    assert!(lines.len() == 4 && lines.iter().all(|it| it.contains("WARN turnike: ")), "{lines:#?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_mistake_is_logged_once_when_the_one_before_is_mended() {
    let (log, server) = (Log::capture(), Server::start());
    let url = format!("redis://app:pw@127.0.0.1:{}/2", server.port);
    let limiter = strict(Limit::fixed(1, HOUR), store(RedisSettings::new(url).timeout(GENEROUS)));
    let steps = [
        ("refused the user name or password", "on >pw".to_owned()),
        ("the ACL user needs +select", "+select".to_owned()),
        ("the ACL user needs +eval", RIGHTS.join(" ")),
    ];
    for (mistake, mend) in steps {
        eventually(mistake, async || log.about(server.port).concat().contains(mistake)).await;
        server.run::<()>(&format!("ACL SETUSER app {mend}"));
    }
    eventually("it counts", async || limiter.try_acquire("k").await.is_ok()).await;
    let lines = log.about(server.port);
    assert_eq!(lines.iter().filter(|it| it.contains("ERROR turnike: ")).count(), 3, "{lines:#?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_password_that_is_missing_or_not_wanted() {
    let (locked, open) = (Server::with("requirepass pw"), Server::start());
    let missing = RedisSettings::new(format!("{}/2", locked.url())).timeout(GENEROUS);
    assert!(complaint(missing).await.contains("wants a password"));
    assert!(complaint(login(":pw", &open)).await.contains("has no password"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_default_user_needs_no_right_to_ping() {
    let server = Server::with(&format!("user default on nopass {}", RIGHTS.join(" ")));
    assert_counts(server.settings()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_quotes_the_password_is_not_quoted() {
    let server = Server::with("rename-command AUTH \"\"");
    assert!(!complaint(login(":s3cret", &server)).await.contains("s3cret"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_documented_rights_are_enough_and_each_is_needed() {
    let server = Server::start();
    let user = |name: &str, rights: &[&str]| {
        server.run::<()>(&format!("ACL SETUSER {name} on >pw {}", rights.join(" ")));
        login(&format!("{name}:pw"), &server)
    };
    let traffic = Traffic::start(&store(user("app", &RIGHTS)), OnError::Deny).await;
    let (admitted, unavailable, counted) = traffic.stop().await;
    assert_eq!((counted, unavailable), (admitted, 0));

    for missing in 0..RIGHTS.len() {
        let rights = [&RIGHTS[..missing], &RIGHTS[missing + 1..]].concat();
        let complaint = complaint(user(&format!("app{missing}"), &rights)).await;
        assert!(
            complaint.contains("the ACL user needs"),
            "without {}: {complaint}",
            RIGHTS[missing]
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_mended_mistake_needs_no_restart() {
    let server = Server::start();
    let limiter = strict(Limit::fixed(1, HOUR), store(login("late:pw", &server)));
    assert!(limiter.try_acquire("k").await.is_err());
    server.run::<()>("ACL SETUSER late on >pw ~* +@all");
    eventually("it counts", async || limiter.try_acquire("k").await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn databases_and_unix_sockets() {
    let server = Server::start();
    let at = |url: String| RedisSettings::new(url).timeout(GENEROUS);
    assert_counts(at(format!("{}/3", server.url()))).await;
    assert_eq!(server.keys(), [""; 0]);
    assert_counts(at(format!("unix://{}/redis.sock", server.directory.path().display()))).await;
    assert_eq!(server.keys().len(), 1);
    let complaint = complaint(at(format!("{}/99", server.url()))).await;
    assert!(complaint.contains("does not have the URL's database"), "{complaint}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_evicts_is_warned_of() {
    let (log, server) =
        (Log::capture(), Server::with("maxmemory 100mb\nmaxmemory-policy volatile-lru"));
    let _store = store(server.settings());
    eventually("it is logged", async || log.about(server.port).concat().contains("set noeviction"))
        .await;
    assert!(log.about(server.port)[0].contains("WARN turnike: "));
}

/// The complaint about a server that gives this reply to everything.
async fn complaint_of(reply: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            while client.read(&mut [0; 4096]).await.is_ok_and(|length| length > 0) {
                client.write_all(reply.as_bytes()).await.unwrap();
            }
        }
    });
    complaint(RedisSettings::new(url).timeout(GENEROUS)).await
}

#[tokio::test]
async fn an_old_server_and_a_wrong_port() {
    // What Redis 6 says of a script that starts with `#!lua`.
    let old =
        "-ERR Error compiling script (new function): user_script:1: unexpected symbol near '#'\r\n";
    assert!(complaint_of(old).await.contains("too old: Redis 7 or Valkey is needed"));
    assert!(
        complaint_of("HTTP/1.1 400 Bad Request\r\n\r\n")
            .await
            .contains("does not speak the Redis protocol")
    );
}
