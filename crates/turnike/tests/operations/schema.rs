//! The JSON Schema that is shipped for editors.

use std::{env, fs};

#[test]
fn the_shipped_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../turnike.schema.json");
    let schema = turnike::file::schema();
    if env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(path, format!("{schema:#}\n")).unwrap();
    }
    let shipped: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(shipped == schema, "the schema is stale: run this test with UPDATE_SCHEMA=1");
}
