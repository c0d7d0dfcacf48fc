//! `turnike check` validates the file, lists its rules and audits them.

mod audit;

use serde::Serialize;
use turnike::config::GLOBAL;

use self::audit::AuditWarning;
use crate::{
    error::{Error, Result},
    instance::LiveSettings,
    listeners::admin::views::{RouteView, RulesView},
    settings::{ConfigArg, Setup},
    terminal::{print_json, print_lines, table},
};

const EXAMPLES: &str = "\
Examples:
  turnike check
  turnike check --config deploy/turnike.toml --strict --json";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct CheckArgs {
    #[command(flatten)]
    config: ConfigArg,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
struct CheckReport {
    valid: bool,
    #[serde(flatten)]
    rules: Option<RulesView>,
    errors: Vec<ErrorReport>,
    warnings: Vec<AuditWarning>,
    /// The notes say what could not be checked on this machine.
    notes: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
struct ErrorReport {
    setting: Option<String>,
    message: String,
    help: Option<String>,
    file: Option<String>,
    line: Option<usize>,
}

pub(crate) fn run(args: &CheckArgs) -> Result {
    let report = match examine(args) {
        Ok(report) => report,
        Err(error) if args.json => {
            return print_json(&CheckReport::invalid(&error)).and(Err(error));
        }
        Err(error) => return Err(error),
    };
    if args.json {
        print_json(&report)
    } else {
        print_lines(&report.lines(&args.config.path.display().to_string()))
    }?;
    if args.strict && !report.warnings.is_empty() {
        return Err(Error::Failed("there are warnings, and --strict was given".into()));
    }
    Ok(())
}

fn examine(args: &CheckArgs) -> Result<CheckReport> {
    let setup = Setup::read(&args.config.path)?;
    let turnike = match (setup.builder().in_memory().build(), setup.validate()) {
        (Err(rules), Err(Error::Rules(settings))) => return Err(rules.and(settings).into()),
        (turnike, settings) => settings.and(Ok(turnike?))?,
    };
    // A host name may resolve only where the server runs, so a failure here is no error.
    if let Ok(own) = setup.serve.address().resolve() {
        setup.serve.refuse_loop(own)?;
    }
    let mut notes = load_files(&setup)?;
    // Invalid values were caught when the file was read. These errors depend on the machine.
    if let Err(error) = setup.config.store.redis.check() {
        notes.extend(
            error.problems().iter().map(|it| format!("{}: {}", it.setting(), it.message())),
        );
    }
    let warnings = audit::audit(&setup, &turnike);
    Ok(CheckReport {
        valid: true,
        rules: Some(RulesView::of(&setup.config)),
        errors: Vec::new(),
        warnings,
        notes,
    })
}

/// Reads the files that `serve` would, and connects to nothing. A missing secret is only a note,
/// because files are often checked where their secrets are absent.
fn load_files(setup: &Setup) -> Result<Vec<String>> {
    let (_, errors) = LiveSettings::load_each(setup.serve.clone(), &setup.config, None);
    let note = |error| match error {
        Error::Unset { .. } => Ok(error.to_string()),
        _ => Err(error),
    };
    errors.into_iter().map(note).collect()
}

impl CheckReport {
    fn invalid(error: &Error) -> Self {
        let errors = match error {
            Error::Rules(error) => {
                Vec::from_iter(error.problems().iter().map(|problem| ErrorReport {
                    setting: Some(problem.setting()).filter(|it| !it.is_empty()),
                    message: problem.message().to_owned(),
                    help: problem.help().map(str::to_owned),
                    file: problem.location().map(|it| it.file.to_string()),
                    line: problem.location().map(|it| it.line),
                }))
            }
            other => vec![ErrorReport { message: other.to_string(), ..ErrorReport::default() }],
        };
        Self { valid: false, rules: None, errors, warnings: Vec::new(), notes: Vec::new() }
    }

    fn lines(&self, file: &str) -> Vec<String> {
        let mut lines = self.rules.as_ref().map(listing).unwrap_or_default();
        for AuditWarning { code, message, help, line } in &self.warnings {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            lines.extend([
                format!("warning[{code}]: {file}{line}: {message}"),
                format!("  help: {help}"),
                String::new(),
            ]);
        }
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        lines.push(match self.warnings.len() {
            0 => format!("{file} is valid."),
            1 => format!("{file} is valid, with 1 warning."),
            count => format!("{file} is valid, with {count} warnings."),
        });
        lines
    }
}

/// Lists the global limits, and then each route with its own.
fn listing(rules: &RulesView) -> Vec<String> {
    let limits_of = |name: &str| {
        let found = rules.policies.binary_search_by(|policy| policy.name.as_str().cmp(name));
        found.map_or(&[][..], |index| &rules.policies[index].limits)
    };
    let has_global = !limits_of(GLOBAL).is_empty();
    let rows_of = |route: &RouteView| {
        let limits = route.policies.iter().flat_map(|name| {
            limits_of(name).iter().map(move |limit| [name.clone(), limit.clone()])
        });
        let remarks = [
            route.exempt.then(|| "exempt".to_owned()),
            (route.cost != 1).then(|| format!("cost {}", route.cost)),
            (has_global && !route.global && !route.exempt).then(|| "no global".to_owned()),
            (route.policies.is_empty() && route.global).then(|| "only global".to_owned()),
        ];
        let rows =
            limits.chain(remarks.into_iter().flatten().map(|remark| [remark, String::new()]));
        let patterns =
            std::iter::once(route.pattern.clone()).chain(std::iter::repeat(String::new()));
        Vec::from_iter(
            patterns.zip(rows).map(|(pattern, [policy, limit])| [pattern, policy, limit]),
        )
    };
    let sections = [
        ("Every request", table(limits_of(GLOBAL).iter().map(|limit| [limit.clone()]))),
        ("Routes", table(rules.routes.iter().flat_map(rows_of))),
    ];
    let sections = sections.into_iter().filter(|(_, rows)| !rows.is_empty());
    sections
        .flat_map(|(heading, rows)| [vec![heading.to_owned()], rows, vec![String::new()]].concat())
        .collect()
}
