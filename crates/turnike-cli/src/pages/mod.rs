//! The replay report and the dashboard are each one web page that loads no other file.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::error::{Result, ResultExt};

const STYLE: &str = include_str!("style.css");
const SHARED_SCRIPT: &str = concat!(include_str!("kit.js"), include_str!("chart.js"));

pub(crate) fn report(report: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(report).context(|| "cannot write the report")?;
    // Only `<` can end a script element, and in JSON it occurs only inside strings.
    let json = json.replace('<', r"\u003c");
    let data = format!(r#"<script type="application/json" id="data">{json}</script>"#);
    Ok(page("Turnike replay", &data, include_str!("report.js"), "'none'"))
}

/// Returns the dashboard, which holds no data and fetches it all from the admin listener.
pub(crate) fn dashboard() -> String {
    let script =
        concat!(include_str!("admin.js"), include_str!("clients.js"), include_str!("dashboard.js"));
    page("Turnike dashboard", "", script, "'self'")
}

/// Builds a page whose CSP allows only its own style and script, and requests only to `connect`.
fn page(title: &str, data: &str, script: &str, connect: &str) -> String {
    let script = format!("{SHARED_SCRIPT}{script}");
    // A browser hashes the text with LF line ends, even if the checkout has CRLF.
    let [script_hash, style_hash] = [&script, STYLE]
        .map(|text| BASE64_STANDARD.encode(Sha256::digest(text.replace("\r\n", "\n"))));
    format!(
        include_str!("page.html"),
        title = title,
        connect = connect,
        script_hash = script_hash,
        style_hash = style_hash,
        style = STYLE,
        data = data,
        script = script,
    )
}
