//! Changing the file under a running limiter.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
};

use turnike::{Limit, MINUTE, Turnike, testing::TestApp};

use crate::support::{OnDisk, eventually, per_minute};

fn started(file: &OnDisk) -> TestApp {
    TestApp::new(Turnike::from_file(&file.path).unwrap()).unwrap()
}

fn admitted(app: &TestApp) -> usize {
    (0..100).filter(|_| app.get("/").status() == 200).count()
}

#[test]
fn a_bad_empty_or_missing_file_leaves_the_rules_in_force() {
    let file = OnDisk::new(per_minute(3));
    let app = started(&file);
    let failure = |why: &str| {
        let error = app.turnike().reload_file(&file.path).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
        assert_eq!(app.turnike().statistics().reloads.last_error, Some(error));
    };
    for (text, why) in [("", "is empty"), (&per_minute(9)[..25], ":2:"), (&per_minute(0), ":2:")] {
        file.write(text);
        failure(why);
    }
    std::fs::remove_file(&file.path).unwrap();
    failure("cannot be read");
    assert_eq!((admitted(&app), app.turnike().statistics().reloads.failed), (3, 4));
    file.write(per_minute(5));
    app.turnike().reload_file(&file.path).unwrap();
    assert_eq!(admitted(&app), 2);
}

#[test]
fn rules_given_in_code_outlive_every_reload() {
    let file = OnDisk::new(per_minute(1));
    let builder = Turnike::from_file(&file.path).unwrap().exempt("/health").status(420);
    let app = TestApp::new(builder.policy("own", Limit::fixed(1, MINUTE))).unwrap();
    for count in [5, 9] {
        file.write(per_minute(count) + "[routes]\n\"/own\" = \"own\"\n[response]\nstatus = 503");
        app.turnike().reload_file(&file.path).unwrap();
    }
    assert_eq!([(); 2].map(|()| app.get("/own").status()), [200, 420]);
    assert_eq!(admitted(&app), 8);
    assert_eq!(app.get("/health").status(), 200);
}

#[test]
fn exactly_the_limit_is_admitted_through_a_thousand_reloads_under_load() {
    const LIMIT: u64 = 2000;
    let version = |n: u64| {
        format!(
            "[policies]\na{n} = {{ fixed = \"1/1h\" }}\n\
             global = {{ sliding = \"{LIMIT}/1h\", segments = {} }}\n\
             [routes]\n\"/v{n}\" = \"a{n}\"",
            n % 60 + 1
        )
    };
    let file = OnDisk::new(version(0));
    let app = started(&file);
    let (passed, refused, reloads) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
    let is_over = AtomicBool::new(false);
    let sent = || passed.load(Relaxed) + refused.load(Relaxed);
    let client = || {
        while !is_over.load(Relaxed) {
            // Keeps in step with the reloads, so that the limit runs out in the midst of them.
            if sent() > (reloads.load(Relaxed) + 20) * 4 {
                thread::yield_now();
                continue;
            }
            match app.get("/").status().as_u16() {
                200 => passed.fetch_add(1, Relaxed),
                429 => refused.fetch_add(1, Relaxed),
                other => panic!("a request failed with {other}"),
            };
        }
    };
    thread::scope(|scope| {
        (0..2).for_each(|_| drop(scope.spawn(client)));
        let reloader = scope.spawn(|| {
            for n in 1..=1000 {
                eventually(|| sent() >= n * 4);
                file.write(version(n));
                app.turnike().reload_file(&file.path).unwrap();
                reloads.store(n, Relaxed);
            }
        });
        let outcome = reloader.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
    assert_eq!(passed.load(Relaxed), LIMIT);
    assert!(refused.load(Relaxed) >= LIMIT);
    assert_eq!(app.turnike().statistics().reloads.succeeded, 1000);
}

#[test]
fn another_files_error_stays_until_that_file_is_reloaded() {
    let turnike = Turnike::builder().build().unwrap();
    turnike.report_file_reload("keys", Err(&"a bad key"));
    turnike.reload(turnike.config()).unwrap();
    turnike.report_file_reload("certificate", Ok(()));
    assert_eq!(turnike.statistics().reloads.last_error.as_deref(), Some("a bad key"));
    turnike.report_file_reload("keys", Ok(()));
    let reloads = turnike.statistics().reloads;
    assert_eq!((reloads.succeeded, reloads.failed, reloads.last_error), (3, 1, None));
}

#[cfg(feature = "watch")]
mod watching {
    use std::sync::mpsc;

    use turnike::file::Watcher;

    use super::*;

    #[test]
    fn changes_are_put_in_force_even_if_made_before_the_watch_began() {
        let file = OnDisk::new(per_minute(1));
        let app = started(&file);
        let reloads = || app.turnike().statistics().reloads;
        file.write(per_minute(3));
        app.turnike().watch_file(&file.path).unwrap();
        eventually(|| reloads().succeeded == 1);
        assert_eq!(admitted(&app), 3);
        file.write("");
        eventually(|| reloads().failed == 1);
        assert_eq!(admitted(&app), 0);
        file.write(per_minute(5));
        eventually(|| reloads().succeeded == 2);
        assert_eq!((admitted(&app), reloads().last_error), (2, None));
    }

    #[test]
    fn a_path_with_no_file_is_an_error_at_once() {
        let turnike = Turnike::builder().build().unwrap();
        for path in ["no/such.toml", "."] {
            let error = turnike.watch_file(path).unwrap_err().to_string();
            assert!(error.contains("cannot be watched"), "{error}");
        }
    }

    #[test]
    fn a_watcher_follows_the_files_that_a_reading_adds_until_it_is_dropped() {
        let (first, second) = (OnDisk::new("a"), OnDisk::new("b"));
        let mut watcher = Watcher::new();
        watcher.add(&first.path);
        let (path, (sender, seen)) = (second.path.clone(), mpsc::channel());
        let read = move |watcher: &mut Watcher| {
            watcher.add(&path);
            std::fs::read_to_string(&path).unwrap()
        };
        let watching = watcher.start(read, move |text| sender.send(text).unwrap()).unwrap();
        for (file, expected) in [(&first, "b"), (&second, "changed")] {
            file.write("changed");
            assert_eq!(seen.recv_timeout(MINUTE).unwrap(), expected);
        }
        drop(watching);
        assert_eq!(seen.recv_timeout(MINUTE), Err(mpsc::RecvTimeoutError::Disconnected));
    }
}
