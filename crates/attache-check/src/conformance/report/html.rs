//! One page that needs no other file, and runs no script.

use super::{Checked, Report, Tally, markup};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
table { border-collapse: collapse; display: block; overflow-x: auto; overflow-wrap: normal; }
th, td { border-bottom: 1px solid #8884; padding: .3rem .7rem; text-align: left; vertical-align: top; }
pre { background: #8882; padding: .7rem; white-space: pre-wrap; }
summary { cursor: pointer; }
article { border-left: 4px solid #8886; margin: 1.5rem 0; padding-left: 1rem; }
.ok, .pass { background: #2a43; }
.FAIL, .fail { background: #e334; font-weight: 600; }
.warn { background: #ea04; }
.known { background: #8883; }
</style>
"#;

impl Report {
    pub fn html(&self) -> String {
        let title = markup(format_args!(
            "A2A conformance of {}",
            self.agent.as_deref().unwrap_or("an agent")
        ));
        let facts = [
            ("Result", self.summary.to_string()),
            ("Date", self.time.to_string()),
            ("Protocol", format!("A2A {}", self.versions())),
            ("Card", self.card_url.clone().unwrap_or("a file".into())),
            ("Messages sent", if self.prompted { "yes" } else { "no" }.into()),
            ("Checker", self.checker.clone()),
        ];
        let facts = each(facts, |(name, value)| format!("<tr><th>{name}<td>{}\n", markup(value)));
        let refused = each(&self.refused, |text| {
            format!("<p class=\"FAIL\">Credential: {}</p>\n", markup(text))
        });
        let columns = each(self.places(), |place| {
            format!("<th scope=\"col\">{}", markup(self.place_name(place)))
        });
        let matrix = each(self.matrix(), |(area, tallies)| {
            format!("<tr><th scope=\"row\">{area}{}\n", each(&tallies, cell))
        });
        let failures = each(self.failures(), |check| self.failure(check));
        let failures = if failures.is_empty() { "<p>None.</p>\n".into() } else { failures };
        let all = each(self.places(), |place| self.listing(place));
        format!(
            "{HEAD}<title>{title}</title>\n<h1>{title}</h1>\n{refused}<table>\n{facts}</table>\n\
             <h2>Areas</h2>\n<p>Checks passed, of those that were made. FAIL is a failed MUST, warn a lesser one, and known one that is in the baseline or ignored.</p>\n\
             <table>\n<tr><th scope=\"col\">Area{columns}\n{matrix}</table>\n\
             <h2>Failures</h2>\n{failures}<h2>All checks</h2>\n{all}</html>\n"
        )
    }

    fn failure(&self, check: &Checked) -> String {
        let Checked { id, level, section, title, detail, .. } = check;
        let exhibits = [("Request", &check.request), ("Answer", &check.answer)];
        let exhibits = each(exhibits, |(name, text)| {
            each(text, |text| {
                format!("<details><summary>{name}</summary><pre>{}</pre></details>\n", markup(text))
            })
        });
        let accepted = each(check.accepted, |accepted| format!(" ({accepted})"));
        format!(
            "<article>\n<h3>{}</h3>\n<p>{}</p>\n<p>{}</p>\n<p><b>Fix:</b> {}</p>\n{exhibits}</article>\n",
            markup(format_args!("{id} on {}{accepted}", self.place_name(check.interface))),
            markup(format_args!("{level} §{section}: {title}")),
            markup(detail),
            each(&check.fix, markup),
        )
    }

    fn listing(&self, place: Option<usize>) -> String {
        let url = each(place.and_then(|index| self.interfaces.get(index)), |one| {
            format!(" at {}", one.url)
        });
        let rows = each(self.at(place), |check| {
            let Checked { id, level, section, title, detail, result, acts, .. } = check;
            let cells = [id, &level.to_string(), section, &acts.join(" "), title, detail];
            format!(
                "<tr><td class=\"{result}\">{result}{}\n",
                each(cells, |text| format!("<td>{}", markup(text)))
            )
        });
        format!(
            "<details><summary>{}</summary>\n<table>\n<tr><th>Result<th>Check<th>Level<th>Section<th>ACTS<th>Requirement<th>Detail\n{rows}</table></details>\n",
            markup(format_args!("{}{url}: {}", self.place_name(place), Tally::of(self.at(place)))),
        )
    }
}

fn each<T>(items: impl IntoIterator<Item = T>, write: impl FnMut(T) -> String) -> String {
    items.into_iter().map(write).collect()
}

fn cell(tally: &Tally) -> String {
    let text = tally.cell();
    format!("<td class=\"{}\">{text}", text.split(' ').next().unwrap_or_default())
}
