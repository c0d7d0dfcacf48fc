//! The values that the file writes as text: rates, lengths of time, `per` and statuses.

use std::{fmt, marker::PhantomData, str::FromStr, time::Duration};

use jiff::{SpanRelativeTo, fmt::friendly::SpanParser};
use serde::{Deserialize, Deserializer, de};
use turnike_core::{Per, Statuses};

use crate::error::did_you_mean;

/// Why a text is not a [`Rate`] or a [`TimeSpan`], and how to write it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {help}")]
pub struct ParseError {
    message: String,
    help: String,
}

fn mistake(text: &str, what: &str, help: impl Into<String>) -> ParseError {
    ParseError { message: format!("{text:?} {what}"), help: help.into() }
}

/// A count per period: `"100/1m"`, `"100/minute"`, `"5 / 15 min"`, `"1_000 per hour"`.
///
/// ```
/// use turnike::{Limit, MINUTE, file::Rate};
///
/// let rate: Rate = "5 / 15 min".parse()?;
/// assert_eq!(Limit::fixed(rate.count, rate.period), Limit::fixed(5, 15 * MINUTE));
/// # Ok::<(), turnike::file::ParseError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// The permits in one period.
    pub count: u64,
    /// The period.
    pub period: Duration,
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let at_per = || {
            let start = text.to_ascii_lowercase().find(" per ")?;
            Some((&text[..start], &text[start + " per ".len()..]))
        };
        let Some((count, period)) = text.split_once('/').or_else(at_per) else {
            let count = read_count(text).unwrap_or(100);
            let help = format!(r#"write "{count}/1m" for {count} a minute"#);
            return Err(mistake(text, "is not a count and a period", help));
        };
        let (count, period) = (read_count(count)?, period.trim());
        let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
        Ok(Self { count, period: read_span(period, one, &format!("{count}/"))? })
    }
}

fn read_count(text: &str) -> Result<u64, ParseError> {
    let text = text.trim();
    text.replace('_', "").parse().map_err(|_| {
        // "1.000" is one in some countries and a thousand in others.
        let help = r#"write digits alone, as in "1000/1h" or "1_000/1h", and a fraction as a longer period, as in "1/2s""#;
        mistake(text, "is not a whole count", help)
    })
}

/// A length of time: `"100ms"`, `"30s"`, `"15 min"`, `"1h 30m"`, `"7d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeSpan(pub Duration);

impl FromStr for TimeSpan {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        read_span(text.trim(), "", "").map(Self)
    }
}

impl From<TimeSpan> for Duration {
    fn from(span: TimeSpan) -> Self {
        span.0
    }
}

/// `number` is implied before `text`, and `lead` starts each suggestion.
fn read_span(text: &str, number: &str, lead: &str) -> Result<Duration, ParseError> {
    let lower = text.to_ascii_lowercase();
    if units(text).any(|unit| unit == "M") {
        let help = format!(r#"write "{lead}{lower}" for minutes, or days as in "{lead}30d""#);
        return Err(mistake(text, "could be minutes or months", help));
    }
    if lower.contains("mo") {
        let help = format!(r#"write days, as in "{lead}30d""#);
        return Err(mistake(text, "counts in months, which differ in length", help));
    }
    if units(&lower).any(|unit| unit.starts_with('y')) {
        let help = format!(r#"write days, as in "{lead}365d""#);
        return Err(mistake(text, "counts in years, which differ in length", help));
    }
    duration(&format!("{number}{lower}")).ok_or_else(|| {
        if text.parse::<u64>().is_ok() {
            return mistake(text, "has no unit", format!(r#"write "{lead}{text}s" for seconds"#));
        }
        let help = format!(
            r#"write whole numbers with d, h, m, s or ms, the largest unit first, as in "{lead}15m" or "{lead}1h 30m""#
        );
        mistake(text, "is not a length of time", help)
    })
}

fn units(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphabetic())
}

fn duration(text: &str) -> Option<Duration> {
    // The parser would take "1,000s" for one second, and "1:30:00" or a sign too.
    if text.contains([',', ':', '+', '-']) {
        return None;
    }
    let span = SpanParser::new().parse_span(text.replace(char::is_whitespace, " ")).ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// One part of `per`.
pub(super) struct Part(pub(super) Per);

impl FromStr for Part {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const FORMS: [&str; 8] = [
            "caller",
            "ip",
            "everyone",
            "route",
            "attr:NAME",
            "header:NAME",
            "param:NAME",
            "key:NAME",
        ];
        let (kind, name) = text.split_once(':').map_or((text, None), |(it, name)| (it, Some(name)));
        let kind = kind.trim().to_ascii_lowercase();
        let unknown = |help: String| mistake(text, "does not say who shares the budget", help);
        Ok(Self(match (kind.as_str(), name.map(str::trim)) {
            _ if text.contains([',', '+']) => {
                let parts: Vec<_> = text.split([',', '+']).map(str::trim).collect();
                return Err(unknown(format!("for a combined key, write the list {parts:?}")));
            }
            ("caller", None) => Per::Caller,
            ("ip", None) => Per::Ip,
            ("everyone", None) => Per::Everyone,
            ("route", None) => Per::Route,
            ("attr", Some(name)) => Per::attr(name),
            ("header", Some(name)) => Per::header(name),
            ("param", Some(name)) => Per::param(name),
            ("key", Some(name)) => Per::key(name),
            (other, _) => {
                let meant = match other {
                    "user" | "client" | "identity" | "api-key" | "api_key" => "caller",
                    "address" | "addr" => "ip",
                    "global" | "all" => "everyone",
                    "path" | "endpoint" => "route",
                    _ => other,
                };
                let all = || format!("the choices are {}", FORMS.join(", "));
                return Err(unknown(did_you_mean(meant, FORMS).unwrap_or_else(all)));
            }
        }))
    }
}

/// `302` or `"5xx"`.
pub(super) struct Status(pub(super) Statuses);

impl FromStr for Status {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.trim().to_ascii_lowercase();
        let statuses = match lower.strip_suffix("xx") {
            Some(class) => {
                class.parse::<u8>().map(u16::from).map(|it| (it * 100..=it * 100 + 99).into())
            }
            None => lower.parse::<u16>().map(Statuses::from),
        };
        let help = r#"write one such as 302, or a class such as "5xx""#;
        statuses.map(Self).map_err(|_| mistake(text, "is not a status", help))
    }
}

/// Reads a number as its text, so that `fixed = 100` gets the advice that `"100"` does.
struct FromText<T>(&'static str, PhantomData<T>);

impl<T: FromStr<Err = ParseError>> de::Visitor<'_> for FromText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Gives a type that parses from text its place in the file and in the schema.
macro_rules! written_as_text {
    ($type:ty, $expected:literal, $schema:tt) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(FromText($expected, PhantomData))
            }
        }

        #[cfg(feature = "schema")]
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

written_as_text!(Rate, r#"a rate such as "100/1m""#, {
    "type": "string",
    "pattern": r"^\s*[0-9_]+\s*(/| per ).*[A-Za-z]\s*$",
    "examples": ["100/1m", "5/15m", "1000/hour"]
});
written_as_text!(TimeSpan, r#"a length of time such as "30s""#, {
    "type": "string",
    "pattern": r"^\s*[0-9].*[A-Za-z]\s*$",
    "examples": ["100ms", "30s", "15m"]
});
written_as_text!(Part, r#"text such as "ip""#, {
    "type": "string",
    "anyOf": [
        { "enum": ["caller", "ip", "everyone", "route"] },
        { "pattern": "^(attr|header|param|key):.+" }
    ]
});
written_as_text!(Status, r#"a status such as 302 or "5xx""#, {
    "anyOf": [
        { "type": "integer", "minimum": 100, "maximum": 599 },
        { "type": "string", "pattern": "^[1-5]([xX]{2}|[0-9]{2})$" }
    ]
});
