//! `turnike schema` prints the library's JSON Schema with the `[serve]` table added.

use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

use crate::{error::Result, settings::Serve, terminal::print_json};

pub(crate) fn run() -> Result {
    // Nulls and defaults are removed: TOML has no null, and the descriptions state the defaults.
    let for_toml = RecursiveTransform(|schema: &mut Schema| {
        for key in ["type", "anyOf"] {
            let choices = schema.get_mut(key).and_then(Value::as_array_mut);
            choices.into_iter().for_each(|it| it.retain(|it| it != "null" && it["type"] != "null"));
        }
        schema.remove("format");
        schema.remove("default");
    });
    let settings = SchemaSettings::draft07().with(|it| {
        it.inline_subschemas = true;
        it.meta_schema = None;
    });
    let serve = settings.with_transform(for_toml).into_generator().into_root_schema_for::<Serve>();
    let mut schema = turnike::file::schema();
    schema["properties"]["serve"] = serve.to_value();
    print_json(&schema)
}
