//! Failures that the agent's author already knows of, and that therefore do not fail a run.

use attache_protocol::{Binding, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Checked, Outcome, Report, Tally};

/// Why a failure does not count towards the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Accepted {
    Baseline,
    Ignored,
}

impl std::fmt::Display for Accepted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Baseline { "in the baseline" } else { "ignored" })
    }
}

/// What is needed of an earlier report. The rest may be cut out of the file.
#[derive(Debug, Default, Deserialize)]
pub struct Baseline {
    checks: Vec<Earlier>,
}

#[derive(Debug, Deserialize)]
struct Earlier {
    id: String,
    binding: Option<Binding>,
    version: Version,
    result: Outcome,
    #[serde(default)]
    findings: Vec<String>,
}

impl Earlier {
    /// Addresses and details are not compared, since ports and ids change from run to run.
    fn is_failure_of(&self, check: &Checked) -> bool {
        self.result == Outcome::Fail
            && (&self.id, self.binding, self.version) == (&check.id, check.binding, check.version)
    }

    fn covers(&self, check: &Checked) -> bool {
        let is_known = |finding| self.findings.contains(finding);
        self.is_failure_of(check)
            && (self.findings.is_empty() || check.findings.iter().all(is_known))
    }
}

impl Baseline {
    /// How many of its failures pass in `report`.
    pub fn fixed_in(&self, report: &Report) -> usize {
        let is_fixed = |earlier: &&Earlier| {
            let mut now = report.checks.iter().filter(|check| earlier.is_failure_of(check));
            now.clone().next().is_some() && now.all(|check| check.result == Outcome::Pass)
        };
        self.checks.iter().filter(is_fixed).count()
    }
}

impl Report {
    /// Marks the failures that `baseline` has too, and those whose id or area is in `ignored`.
    pub fn accept(&mut self, baseline: &Baseline, ignored: &[String]) {
        for check in self.checks.iter_mut().filter(|check| check.result == Outcome::Fail) {
            check.accepted = if ignored.contains(&check.id) || ignored.contains(&check.area) {
                Some(Accepted::Ignored)
            } else {
                baseline.checks.iter().any(|it| it.covers(check)).then_some(Accepted::Baseline)
            };
        }
        self.summary = Tally::of(&self.checks);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn row(id: &str, binding: Option<&str>, result: &str, findings: &[&str]) -> Value {
        json!({"id": id, "area": id.split('.').next(), "title": "", "level": "MUST", "section": "",
            "acts": [], "interface": null, "binding": binding, "version": "1.0", "result": result,
            "detail": "", "findings": findings})
    }

    fn report(checks: &[Value]) -> Report {
        let report = json!({"time": "2026-01-01T00:00:00Z", "durationMs": 1, "checker": "",
            "protocolVersions": [], "prompted": false, "interfaces": [], "uncheckedInterfaces": 0,
            "summary": {"passed": 0, "failed": 0, "failedMust": 0, "skipped": 0}, "checks": checks});
        serde_json::from_value(report).unwrap()
    }

    #[test]
    fn a_failure_is_known_by_its_check_its_dialect_and_its_findings() {
        let (grpc, rpc) = (Some("GRPC"), Some("JSONRPC"));
        let earlier = json!({"checks": [
            row("version.minor", grpc, "fail", &[]),
            row("version.patch", grpc, "fail", &[]),
            row("task.get", grpc, "skip", &[]),
            row("card.schema", None, "fail", &["missing-field /version", "wrong-type /name"]),
        ]});
        let baseline: Baseline = serde_json::from_value(earlier).unwrap();
        let known = Some(Accepted::Baseline);
        let (rows, expected): (Vec<_>, Vec<_>) = [
            (row("version.minor", grpc, "fail", &[]), known),
            (row("version.minor", rpc, "fail", &[]), None),
            (row("version.patch", grpc, "pass", &[]), None),
            (row("task.get", grpc, "fail", &[]), None),
            (row("card.schema", None, "fail", &["wrong-type /name"]), known),
            (row("card.schema", None, "fail", &["wrong-type /name", "wrong-type /skills"]), None),
            (row("push.get", rpc, "fail", &[]), Some(Accepted::Ignored)),
            (row("data.shape", rpc, "fail", &[]), Some(Accepted::Ignored)),
        ]
        .into_iter()
        .unzip();
        let mut now = report(&rows);
        now.accept(&baseline, &["push".into(), "data.shape".into()]);
        assert_eq!(now.checks.iter().map(|check| check.accepted).collect::<Vec<_>>(), expected);
        assert_eq!((now.summary.failed_must, now.summary.new_must()), (7, 3));
        assert_eq!(baseline.fixed_in(&now), 1);
        assert_eq!(now.junit().matches("<failure").count(), 3);
    }
}
