//! Lines out of order, and several files.

use crate::support::{
    Folder, Hit, global, gzip, has_note, hit, log, numbers, replay, results, traffic,
};

fn rules() -> String {
    global(r#"sliding = "10/1m""#)
}

#[test]
fn lines_up_to_five_minutes_out_of_order_are_put_back() {
    let mut hits = traffic(4, 100, 1000);
    let expected = results(replay(&rules(), log(&hits, Hit::combined)));
    let mut random = fastrand::Rng::with_seed(4);
    hits.sort_by_cached_key(|hit| hit.at + random.u64(..=300) * 1000);
    assert_eq!(results(replay(&rules(), log(&hits, Hit::combined))), expected);
    hits.sort_by_key(|hit| u64::MAX - hit.at);
    assert_eq!(results(replay(&rules(), log(&hits, Hit::combined))), expected);
}

#[test]
fn a_later_line_is_counted_and_the_option_puts_it_back() {
    let lines = |last| log(&[100, 402, last].map(|at| hit("192.0.2.1", at)), Hit::combined);
    let folder = Folder::new(&global(r#"fixed = "1/1m""#));
    let folder = folder.with("edge", lines(102)).with("late", lines(0));
    let figures = |args| numbers(&folder.json(args), ["requests", "late_lines", "refused"]);
    assert_eq!(figures("edge"), [3, 0, 1]);
    assert_eq!(figures("late"), [3, 1, 1]);
    assert!(has_note(&folder.json("late"), "--reorder 6m42s"));
    assert_eq!(figures("late --reorder 6m42s"), [3, 0, 0]);
}

#[test]
fn files_are_merged_whether_they_overlap_or_follow_each_other() {
    let hits = traffic(6, 100, 1000);
    let expected = results(replay(&rules(), log(&hits, Hit::combined)));
    let (old, new) = hits.split_at(hits.len() / 2);
    let (odd, even): (Vec<_>, Vec<_>) = new.iter().cloned().partition(|hit| hit.takes % 2 == 1);
    let folder = Folder::new(&rules()).with("old.gz", gzip(&log(old, Hit::combined)));
    let folder =
        folder.with("odd", log(&odd, Hit::combined)).with("even", log(&even, Hit::traefik));
    assert_eq!(results(folder.json("odd even old.gz")), expected);
    assert_eq!(results(folder.json("old.gz even odd --reorder 0s")), expected);
}

#[test]
fn files_joined_the_wrong_way_round_are_an_error_and_no_false_burst() {
    let mut hits = traffic(7, 100, 1000);
    let expected = results(replay(&rules(), log(&hits, Hit::combined)));
    hits.rotate_left(2000);
    let folder = Folder::new(&rules()).with("joined", log(&hits, Hit::combined));
    let message = folder.error(1, "joined");
    let option = &message[message.find("--reorder").unwrap()..];
    assert_eq!(results(folder.json(&format!("joined {option}"))), expected);
}

#[test]
fn a_line_from_the_future_does_not_drag_the_clock_along() {
    let mut hits: Vec<_> = (0..100).map(|minute| hit("192.0.2.1", minute * 60)).collect();
    hits.insert(10, hit("192.0.2.2", 400 * 86_400));
    let report = replay(&global(r#"fixed = "1/1m""#), log(&hits, Hit::combined));
    assert_eq!(numbers(&report, ["admitted", "late_lines"]), [101, 0]);
}
