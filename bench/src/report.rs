//! The table of ratios.

use serde::Serialize;

use crate::Result;

/// One comparison. Both figures are costs: less is better.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub cell: String,
    pub peer: String,
    /// `theirs / ours`: above 1 where we are ahead.
    pub ratio: f64,
    pub ours: f64,
    pub theirs: f64,
    pub unit: &'static str,
}

/// Prints each row as it comes, or all of them as JSON at the end.
#[derive(Debug)]
pub struct Report {
    rows: Vec<Row>,
    is_json: bool,
    only: String,
}

impl Report {
    /// A report of the cells whose name contains `only`.
    pub fn new(is_json: bool, only: String) -> Self {
        Self { rows: Vec::new(), is_json, only }
    }

    /// Whether the cell was asked for. Check it before a costly set-up.
    pub fn wants(&self, cell: &str) -> bool {
        cell.contains(&self.only)
    }

    /// Adds a comparison of two costs in `unit`.
    pub fn record(&mut self, cell: &str, peer: &str, unit: &'static str, ours: f64, theirs: f64) {
        let ratio = theirs / ours;
        if !self.is_json {
            if self.rows.is_empty() {
                println!(
                    "{:<56} {:<22} {:>10} {:>10} {:>14}",
                    "cell", "peer", "ours", "theirs", "ratio"
                );
            }
            println!("{cell:<56} {peer:<22} {ours:>10.1} {theirs:>10.1} {unit:<6} {ratio:>6.2}x");
        }
        self.rows.push(Row { cell: cell.into(), peer: peer.into(), ratio, ours, theirs, unit });
    }

    /// Adds the geometric mean of the rows so far that are beside `peer` and start with `prefix`.
    pub fn summarise(&mut self, prefix: &str, peer: &str) {
        let is_included = |row: &&Row| row.peer == peer && row.cell.starts_with(prefix);
        let rows: Vec<_> = self.rows.iter().filter(is_included).collect();
        let Some(unit) = rows.first().map(|row| row.unit) else { return };
        let mean = |figure: fn(&Row) -> f64| {
            (rows.iter().map(|row| figure(row).ln()).sum::<f64>() / rows.len() as f64).exp()
        };
        let (ours, theirs) = (mean(|row| row.ours), mean(|row| row.theirs));
        self.record(&format!("geometric mean: {prefix}"), peer, unit, ours, theirs);
    }

    /// Ends the report.
    pub fn finish(self) -> Result {
        if self.is_json {
            println!("{}", serde_json::to_string_pretty(&self.rows)?);
        }
        Ok(())
    }
}
