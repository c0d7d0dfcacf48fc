//! Real files, with the time in the tests' hands.

use std::{fs::File, io::Write};

use tempfile::TempDir;

use super::{pending::SETTLE, *};

struct Scene {
    directory: TempDir,
    path: PathBuf,
    watcher: Watcher,
    now: Instant,
}

impl Scene {
    fn new() -> Self {
        Self::with(|path| fs::write(path, "old").unwrap())
    }

    fn with(make: impl FnOnce(&Path)) -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("turnike.toml");
        make(&path);
        let mut watcher = Watcher::new();
        watcher.add(&path);
        Self { directory, path, watcher, now: Instant::now() }
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// What the watcher hands over within `span`.
    fn during(&mut self, span: Duration) -> Vec<String> {
        let ticks = (0..span.as_millis() / TICK.as_millis()).filter_map(|_| {
            self.now += TICK;
            let read = |_: &mut _| fs::read_to_string(&self.path).unwrap_or("missing".to_owned());
            self.watcher.step(self.now, read)
        });
        ticks.collect()
    }

    fn in_a_minute(&mut self) -> Vec<String> {
        self.during(Duration::from_secs(60))
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_write_in_place_is_handed_over_once_and_a_neighbours_never() {
    let mut scene = Scene::new();
    let mut log = File::create(scene.beside("app.log")).unwrap();
    log.write_all(b"still open").unwrap();
    assert_eq!(scene.in_a_minute(), NOTHING);
    fs::write(&scene.path, "newer").unwrap();
    assert_eq!(scene.in_a_minute(), ["newer"]);
}

#[test]
fn a_rename_on_save_is_seen_with_the_same_length_and_time() {
    let mut scene = Scene::new();
    let modified = fs::metadata(&scene.path).unwrap().modified().unwrap();
    for text in ["one", "two", "six"] {
        let mut draft = File::create(scene.beside("draft")).unwrap();
        draft.write_all(text.as_bytes()).unwrap();
        draft.set_modified(modified).unwrap();
        drop(draft);
        fs::rename(scene.beside("draft"), &scene.path).unwrap();
        assert_eq!(scene.in_a_minute(), [text]);
    }
}

#[test]
fn a_file_built_by_appending_is_read_when_it_has_settled() {
    let mut scene = Scene::new();
    for _ in 0..3 {
        File::options().append(true).open(&scene.path).unwrap().write_all(b"+").unwrap();
        assert_eq!(scene.during(SETTLE - TICK), NOTHING);
    }
    assert_eq!(scene.in_a_minute(), ["old+++"]);
}

#[test]
fn a_file_that_changes_while_it_is_read_is_read_again() {
    let mut scene = Scene::new();
    fs::write(&scene.path, "first").unwrap();
    assert_eq!(scene.during(TICK), NOTHING);
    scene.now += SETTLE;
    let read = |_: &mut _| fs::write(&scene.path, "second").unwrap();
    assert_eq!(scene.watcher.step(scene.now, read), None);
    assert_eq!(scene.in_a_minute(), ["second"]);
}

#[test]
fn a_file_that_never_settles_is_read_every_few_seconds_and_shown_as_waiting() {
    let (mut scene, turnike) = (Scene::new(), Turnike::builder().build().unwrap());
    scene.watcher.report_to(&turnike);
    let waiting = || turnike.statistics().reloads.waiting;
    let mut read = Vec::new();
    for version in 0..50 {
        fs::write(scene.beside("draft"), version.to_string()).unwrap();
        fs::rename(scene.beside("draft"), &scene.path).unwrap();
        read.extend(scene.during(TICK));
    }
    assert_eq!(read, ["15", "31", "47"]);
    assert_eq!(waiting(), [WaitingReload { path: scene.path.clone(), is_open: false }]);
    assert_eq!(scene.in_a_minute(), ["49"]);
    assert_eq!(waiting(), []);
}

#[test]
fn a_file_that_never_settles_is_not_read_while_it_is_empty_or_missing() {
    let mut scene = Scene::new();
    for _ in 0..20 {
        fs::write(&scene.path, "").unwrap();
        assert_eq!(scene.during(TICK), NOTHING);
        fs::remove_file(&scene.path).unwrap();
        assert_eq!(scene.during(TICK), NOTHING);
    }
    fs::write(&scene.path, "whole").unwrap();
    assert_eq!(scene.during(TICK), ["whole"]);
}

#[test]
fn a_deleted_file_is_reported_once_and_its_return_is_seen() {
    let mut scene = Scene::new();
    fs::remove_file(&scene.path).unwrap();
    assert_eq!(scene.in_a_minute(), ["missing"]);
    fs::write(&scene.path, "back").unwrap();
    assert_eq!(scene.in_a_minute(), ["back"]);
}

#[cfg(unix)]
#[test]
fn the_symlink_swap_of_kubernetes_is_followed() {
    use std::os::unix::fs::symlink;

    let publish = |volume: &Path, version: &str| {
        fs::create_dir(volume.join(version)).unwrap();
        fs::write(volume.join(version).join("turnike.toml"), version).unwrap();
        symlink(version, volume.join("..data_tmp")).unwrap();
        fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    };
    let mut scene = Scene::with(|path| {
        publish(path.parent().unwrap(), "..1");
        symlink("..data/turnike.toml", path).unwrap();
    });
    for (old, new) in [("..1", "..2"), ("..2", "..3")] {
        publish(scene.directory.path(), new);
        fs::remove_dir_all(scene.beside(old)).unwrap();
        assert_eq!(scene.in_a_minute(), [new]);
    }
}

#[cfg(target_os = "linux")]
mod open_writers {
    use super::*;

    /// `open` starts a new version, of which `half` is written long before the rest.
    fn is_held_back(mut scene: Scene, open: impl FnOnce(&Scene) -> File, then: fn(&Scene)) {
        let mut writer = open(&scene);
        writer.write_all(b"half").unwrap();
        then(&scene);
        assert_eq!(scene.in_a_minute(), NOTHING);
        writer.write_all(b" and half").unwrap();
        assert_eq!(scene.in_a_minute(), NOTHING);
        drop(writer);
        assert_eq!(scene.during(SETTLE - TICK), NOTHING);
        assert_eq!(scene.in_a_minute(), ["half and half"]);
    }

    fn create(path: &Path) -> File {
        File::create(path).unwrap()
    }

    #[test]
    fn in_place() {
        is_held_back(Scene::new(), |scene| create(&scene.path), |_| ());
    }

    #[test]
    fn made_anew_after_a_backup() {
        let open = |scene: &Scene| {
            fs::rename(&scene.path, scene.beside("turnike.toml~")).unwrap();
            create(&scene.path)
        };
        is_held_back(Scene::new(), open, |_| ());
    }

    #[test]
    fn made_anew_long_before_its_first_write() {
        let mut scene = Scene::new();
        fs::remove_file(&scene.path).unwrap();
        let writer = create(&scene.path);
        assert_eq!(scene.in_a_minute(), NOTHING);
        is_held_back(scene, |_| writer, |_| ());
    }

    #[test]
    fn a_new_hard_link_has_no_writer() {
        let mut scene = Scene::new();
        fs::write(scene.beside("draft"), "linked").unwrap();
        fs::remove_file(&scene.path).unwrap();
        fs::hard_link(scene.beside("draft"), &scene.path).unwrap();
        assert_eq!(scene.in_a_minute(), ["linked"]);
    }

    #[test]
    fn renamed_before_it_is_closed() {
        let rename = |scene: &Scene| fs::rename(scene.beside("draft"), &scene.path).unwrap();
        is_held_back(Scene::new(), |scene| create(&scene.beside("draft")), rename);
    }

    #[test]
    fn behind_a_symbolic_or_a_hard_link() {
        let links: [fn(&Path, &Path) -> io::Result<()>; 2] =
            [|to, at| std::os::unix::fs::symlink(to, at), |to, at| fs::hard_link(to, at)];
        for link in links {
            let elsewhere = TempDir::new().unwrap();
            let real = elsewhere.path().join("real.toml");
            fs::write(&real, "old").unwrap();
            is_held_back(Scene::with(|path| link(&real, path).unwrap()), |_| create(&real), |_| ());
        }
    }

    /// Sets the time of modification alone, without opening the file.
    fn touch(path: &Path) {
        let status = std::process::Command::new("touch").args(["-c", "-m"]).arg(path).status();
        assert!(status.unwrap().success());
    }

    #[test]
    fn opened_before_the_watch() {
        let mut writer = None;
        let scene = Scene::with(|path| writer = Some(create(path)));
        is_held_back(scene, |_| writer.unwrap(), |_| ());
    }

    #[test]
    fn read_and_touched_meanwhile_at_the_old_length() {
        let meddle = |scene: &Scene| {
            fs::read(&scene.path).unwrap();
            touch(&scene.path);
        };
        let scene = Scene::with(|path| fs::write(path, "four").unwrap());
        is_held_back(scene, |scene| create(&scene.path), meddle);
    }

    #[test]
    fn setting_the_time_is_no_write() {
        let through_a_reader =
            |path: &Path| File::open(path).unwrap().set_modified(SystemTime::now()).unwrap();
        for touch in [touch, through_a_reader] {
            let mut scene = Scene::new();
            fs::write(&scene.path, "in place").unwrap();
            touch(&scene.path);
            assert_eq!(scene.in_a_minute(), ["in place"]);

            fs::write(scene.beside("draft"), "renamed").unwrap();
            touch(&scene.beside("draft"));
            fs::rename(scene.beside("draft"), &scene.path).unwrap();
            assert_eq!(scene.in_a_minute(), ["renamed"]);

            touch(&scene.path);
            assert_eq!(scene.in_a_minute(), ["renamed"]);
        }
    }

    #[test]
    fn a_reader_that_stays_holds_nothing_back() {
        let mut scene = Scene::new();
        let _tail = File::open(&scene.path).unwrap();
        fs::write(&scene.path, "newer").unwrap();
        touch(&scene.path);
        assert_eq!(scene.in_a_minute(), ["newer"]);
    }

    #[test]
    fn a_wait_for_a_writer_is_in_the_statistics_until_it_or_the_watcher_ends() {
        let turnike = Turnike::builder().build().unwrap();
        let waiting = || turnike.statistics().reloads.waiting;
        let mut scenes = [Scene::new(), Scene::new()];
        let [first, _second] = scenes.each_mut().map(|scene| {
            scene.watcher.report_to(&turnike);
            let mut writer = create(&scene.path);
            writer.write_all(b"half").unwrap();
            assert_eq!(scene.in_a_minute(), NOTHING);
            writer
        });
        let open = |scene: &Scene| WaitingReload { path: scene.path.clone(), is_open: true };
        assert_eq!(waiting(), scenes.each_ref().map(open));
        drop(first);
        assert_eq!(scenes[0].in_a_minute(), ["half"]);
        assert_eq!(waiting(), [open(&scenes[1])]);
        drop(scenes);
        assert_eq!(waiting(), []);
    }

    #[test]
    fn an_open_file_may_be_read_once_it_has_content_and_stops_growing() {
        let mut scene = Scene::with(|path| fs::write(path, "a longer version").unwrap());
        scene.watcher.read_open_files();
        let mut writer = create(&scene.path);
        assert_eq!(scene.in_a_minute(), NOTHING);
        for _ in 0..5 {
            writer.write_all(b"+").unwrap();
            assert_eq!(scene.during(LONGEST_WAIT - TICK), NOTHING);
        }
        assert_eq!(scene.during(3 * TICK), ["+++++"]);
        assert_eq!(scene.in_a_minute(), NOTHING);
    }

    #[test]
    fn an_open_file_that_grows_without_end_may_be_read_once_it_outgrows_the_last_version() {
        let mut scene = Scene::new();
        scene.watcher.read_open_files();
        let (mut writer, mut read) = (create(&scene.path), Vec::new());
        for _ in 0..8 {
            writer.write_all(b"+").unwrap();
            read.extend(scene.during(SETTLE));
        }
        assert_eq!(read, ["++++", "+++++++"]);
    }

    #[test]
    fn an_open_file_that_is_rewritten_without_end_is_read_only_when_whole() {
        let mut scene = Scene::new();
        scene.watcher.read_open_files();
        let mut writer = File::options().append(true).open(&scene.path).unwrap();
        let mut read = Vec::new();
        for _ in 0..20 {
            writer.set_len(0).unwrap();
            for half in ["half", " and half"] {
                writer.write_all(half.as_bytes()).unwrap();
                read.extend(scene.during(TICK));
            }
        }
        assert_eq!(read, ["half and half"; 2]);
    }

    #[test]
    fn a_stuck_writer_does_not_hold_back_a_replacement() {
        let mut scene = Scene::new();
        let mut stuck = create(&scene.path);
        stuck.write_all(b"half").unwrap();
        assert_eq!(scene.in_a_minute(), NOTHING);
        fs::write(scene.beside("draft"), "whole").unwrap();
        fs::rename(scene.beside("draft"), &scene.path).unwrap();
        assert_eq!(scene.in_a_minute(), ["whole"]);
    }
}
