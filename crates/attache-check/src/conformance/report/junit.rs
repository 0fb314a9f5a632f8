//! JUnit XML: a suite for the card, and one for each interface.

use super::{Checked, Level, Outcome, Report, markup};

impl Report {
    /// As with the exit status, only a new failed MUST is a failure. Any other is in its case's output.
    pub fn junit(&self) -> String {
        let suites: String = self.places().map(|place| self.suite(place)).collect();
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"{}\" tests=\"{}\" failures=\"{}\" time=\"{:.3}\">\n{suites}</testsuites>\n",
            markup(format_args!(
                "A2A conformance of {}",
                self.agent.as_deref().unwrap_or("an agent")
            )),
            self.checks.len(),
            self.summary.new_must(),
            self.duration_ms as f64 / 1000.0,
        )
    }

    fn suite(&self, place: Option<usize>) -> String {
        let (name, tally) = (markup(self.place_name(place)), super::Tally::of(self.at(place)));
        let version = self.at(place).next().map(|check| check.version.to_string());
        let url = place
            .and_then(|index| self.interfaces.get(index))
            .map(|interface| interface.url.clone());
        let properties = [
            ("refused", self.refused.clone()),
            ("protocolVersion", version),
            ("url", url.or(self.card_url.clone())),
            ("checker", Some(self.checker.clone())),
        ];
        let properties = properties.into_iter().filter_map(|(name, value)| {
            Some(format!("<property name=\"{name}\" value=\"{}\"/>", markup(value?)))
        });
        format!(
            "  <testsuite name=\"{name}\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\" timestamp=\"{}\">\n    <properties>{}</properties>\n{}  </testsuite>\n",
            tally.passed + tally.failed + tally.skipped,
            tally.new_must(),
            tally.skipped,
            self.time,
            properties.collect::<String>(),
            self.at(place).map(|check| case(&name, check)).collect::<String>(),
        )
    }
}

fn case(suite: &str, check: &Checked) -> String {
    let Checked { id, level, section, title, detail, .. } = check;
    let [fix, request, answer] =
        [&check.fix, &check.request, &check.answer].map(|text| text.as_deref().unwrap_or_default());
    let story = markup(format_args!(
        "{level} §{section}: {title}\n{detail}\nFix: {fix}\n\n{request}\n\n{answer}"
    ));
    let inner = match check.result {
        Outcome::Pass => String::new(),
        Outcome::Skip => format!("<skipped message=\"{}\"/>", markup(detail)),
        Outcome::Fail if let Some(accepted) = check.accepted => {
            format!("<system-out>Failed ({accepted}) {story}</system-out>")
        }
        Outcome::Fail if *level == Level::Must => {
            format!("<failure type=\"MUST\" message=\"{}\">{story}</failure>", markup(detail))
        }
        Outcome::Fail => format!("<system-out>Failed {story}</system-out>"),
    };
    format!("    <testcase classname=\"{suite}\" name=\"{}\">{inner}</testcase>\n", markup(id))
}
