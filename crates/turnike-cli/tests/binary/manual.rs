//! Every piece of TOML that we publish passes `turnike check`.

use std::{fs, path::Path};

use crate::support::Site;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn assert_passes(toml: &str) {
    let site = match toml.starts_with("[[keys]]") {
        true => Site::with("[serve.api_keys]\nfile = \"keys.toml\"\n").file("keys.toml", toml),
        false => Site::with(toml).file("keys.toml", "keys = []\n"),
    };
    let site = site
        .variable("REDIS_URL", "redis://127.0.0.1:1")
        .variable("TURNIKE_ADMIN_TOKEN", &"t".repeat(32));
    let ran = site.run(&["check"]);
    assert_eq!(ran.status, 0, "{toml}\n{}{}", ran.out, ran.err);
}

#[test]
fn the_manuals_snippets() {
    let pages =
        fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.is_file()).chain(["README.md".into()]);
    let text: String = pages.map(read).collect();
    let snippets: Vec<_> =
        text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(snippets.len() >= 10, "only {} were found", snippets.len());
    snippets.into_iter().for_each(assert_passes);
}

#[test]
fn the_reference_setup_and_the_sidecars_rules() {
    assert_passes(&read("examples/turnike.toml"));
    let manifest = read("deploy/sidecar.yaml");
    assert_passes(manifest.split("turnike.toml: |").nth(1).unwrap().split("\n---").next().unwrap());
}

#[test]
fn the_shipped_schema_is_current() {
    let shipped: serde_json::Value = serde_json::from_str(&read("turnike.schema.json")).unwrap();
    assert!(
        shipped == Site::new().run(&["schema"]).json(),
        "run `turnike schema > turnike.schema.json`"
    );
}
