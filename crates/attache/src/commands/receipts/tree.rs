//! `attache receipts tree`: the calls of one chain, each beneath the one that caused it.

use std::collections::{HashMap, HashSet};

use attache_store::{Receipt, ReceiptFilter};
use serde::Serialize;

use super::outcome;
use crate::admin::Admin;
use crate::failure::Failure;
use crate::output::{Output, word};

const BAR_WIDTH: usize = 20;
/// Deeper calls are indented no further, and show their depth as a number.
const MAX_INDENT: usize = 20;

#[derive(Serialize)]
struct Node {
    /// `None` for a first call whose receipt was pruned, or has not been stored yet.
    receipt: Option<Receipt>,
    /// The call goes to an agent that is already at work further up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cycle: bool,
    children: Vec<Node>,
}

/// One call as it is drawn.
struct Line<'a> {
    indent: String,
    receipt: &'a Receipt,
    cycle: bool,
    /// The milliseconds in which none of its children ran.
    own_ms: f64,
    has_failed_child: bool,
}

pub(super) async fn run(receipt: Receipt, admin: &Admin, out: Output) -> Result<(), Failure> {
    let root = receipt.root.unwrap_or(receipt.id);
    let filter = ReceiptFilter { root: Some(root.clone()), ..ReceiptFilter::default() };
    let receipts: Vec<Receipt> = admin.list(&["receipts"], &filter, usize::MAX).await?;
    let is_deep = receipts.iter().any(|receipt| receipt.depth > Some(MAX_INDENT as u32));
    let tree = build(&root, receipts);
    // Indented, a deep tree would be nearly all spaces.
    if is_deep && out.is_json() {
        out.json_line(&tree)
    } else {
        out.result(&tree, || draw(&tree, out))
    }
    Ok(())
}

/// The receipt of the latest message to an agent.
pub(super) async fn latest_send(agent: &str, admin: &Admin) -> Result<Receipt, Failure> {
    let filter = ReceiptFilter { agent: Some(agent.into()), ..ReceiptFilter::default() };
    let recent: Vec<Receipt> = admin.list(&["receipts"], &filter, 1000).await?;
    recent.into_iter().filter(starts_work).max_by_key(|receipt| receipt.time).ok_or_else(|| {
        Failure::new("NotFoundError", format!("no message has been sent to {agent:?} of late"))
            .hint("send it one, or give a receipt's id from `attache receipts list`")
    })
}

fn starts_work(receipt: &Receipt) -> bool {
    receipt.is_send() || receipt.tool.is_some() && receipt.upstream.is_some()
}

fn build(root: &str, mut receipts: Vec<Receipt>) -> Node {
    receipts.sort_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id)));
    // A call that ended between two pages of the list is on both.
    receipts.dedup_by(|a, b| a.id == b.id);
    let known: HashSet<_> = receipts.iter().map(|receipt| receipt.id.clone()).collect();
    let (mut first, mut by_parent) = (None, HashMap::<String, Vec<Receipt>>::new());
    for receipt in receipts {
        match &receipt.parent {
            None => first = Some(receipt),
            Some(parent) => {
                let parent = if known.contains(parent) { parent } else { root };
                by_parent.entry(parent.into()).or_default().push(receipt);
            }
        }
    }
    node(root, first, &mut by_parent, &mut Vec::new())
}

/// `above` has the agents of the calls that lead to this one.
fn node(
    id: &str,
    receipt: Option<Receipt>,
    by_parent: &mut HashMap<String, Vec<Receipt>>,
    above: &mut Vec<String>,
) -> Node {
    let agent = receipt.as_ref().map(|receipt| receipt.agent.clone()).unwrap_or_default();
    let cycle = receipt.as_ref().is_some_and(starts_work) && above.contains(&agent);
    above.push(agent);
    let mut children = Vec::new();
    for child in by_parent.remove(id).unwrap_or_default() {
        children.push(node(&child.id.clone(), Some(child), by_parent, above));
    }
    above.pop();
    Node { receipt, cycle, children }
}

/// When the call began and ended, in milliseconds since 1970.
fn interval(receipt: &Receipt) -> (f64, f64) {
    let start = receipt.time.unix_millis() as f64;
    (start, start + receipt.duration_ms)
}

/// Children may run side by side, or outlast their parent.
fn own_ms<'a>(parent: &Receipt, children: impl Iterator<Item = &'a Receipt>) -> f64 {
    let ((mut reached, end), mut own) = (interval(parent), parent.duration_ms);
    for (from, to) in children.map(interval) {
        own -= (to.min(end) - from.max(reached)).max(0.0);
        reached = reached.max(to);
    }
    own.max(0.0)
}

/// `lasts` says of each call on the way down whether it is its parent's last child.
fn add_lines<'a>(node: &'a Node, lasts: &mut Vec<bool>, lines: &mut Vec<Line<'a>>) {
    let children = || node.children.iter().filter_map(|child| child.receipt.as_ref());
    if let Some(receipt) = &node.receipt {
        lines.push(Line {
            indent: indent(lasts),
            receipt,
            cycle: node.cycle,
            own_ms: own_ms(receipt, children()),
            has_failed_child: children().any(Receipt::has_failed),
        });
    }
    for (index, child) in node.children.iter().enumerate() {
        lasts.push(index + 1 == node.children.len());
        add_lines(child, lasts, lines);
        lasts.pop();
    }
}

fn indent(lasts: &[bool]) -> String {
    let Some((is_last, above)) = lasts.split_last() else { return String::new() };
    let rails = above.iter().take(MAX_INDENT).map(|is_last| if *is_last { "  " } else { "│ " });
    let depth =
        if above.len() > MAX_INDENT { format!("[{}] ", lasts.len()) } else { String::new() };
    format!("{}{} {depth}", String::from_iter(rails), if *is_last { "└" } else { "├" })
}

/// Where the call lies in the time of the whole chain.
fn bar(receipt: &Receipt, (start, end): (f64, f64)) -> String {
    let column = |time: f64| (time - start) / (end - start).max(1.0) * BAR_WIDTH as f64;
    let (from, to) = interval(receipt);
    let from = (column(from) as usize).min(BAR_WIDTH - 1);
    let to = (column(to).round() as usize).clamp(from + 1, BAR_WIDTH);
    (0..BAR_WIDTH).map(|at| if (from..to).contains(&at) { '█' } else { '·' }).collect()
}

fn draw(tree: &Node, out: Output) {
    let mut lines = Vec::new();
    add_lines(tree, &mut Vec::new(), &mut lines);
    let intervals = lines.iter().map(|line| interval(line.receipt));
    let whole = intervals.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    let rows = lines.iter().map(|Line { indent, receipt, cycle, own_ms, .. }| {
        let acting = receipt.on_behalf_of.as_ref().map(|name| format!(" for {name}"));
        [
            format!("{indent}{}{}", receipt.agent, if *cycle { " (cycle)" } else { "" }),
            word(&receipt.caller) + &acting.unwrap_or_default(),
            receipt.tool.clone().unwrap_or_else(|| word(&receipt.operation)),
            outcome(receipt),
            format!("{:.1}", receipt.duration_ms),
            format!("{own_ms:.1}"),
            bar(receipt, whole),
            receipt.id.clone(),
        ]
    });
    let headings = ["AGENT", "CALLER", "OPERATION", "OUTCOME", "MS", "OWN MS", "TIMELINE", "ID"];
    out.table(headings, rows, "The chain's receipts have been pruned.");
    if tree.receipt.is_none() {
        out.note("The first call has no receipt: it has only just begun, or was pruned, or its gateway died.");
    }
    let Some(slowest) = lines.iter().max_by(|a, b| a.own_ms.total_cmp(&b.own_ms)) else { return };
    let Line { receipt: Receipt { agent, id, .. }, own_ms, .. } = slowest;
    out.line("");
    out.field(
        "Most time",
        format_args!("{agent}, {own_ms:.1} of {:.1} ms ({id})", whole.1 - whole.0),
    );
    // A call whose child failed has most likely failed of that.
    let causes = lines.iter().filter(|line| line.receipt.has_failed() && !line.has_failed_child);
    for Line { receipt, .. } in causes.take(10) {
        out.field(
            "Failed",
            format_args!("{}, {} ({})", receipt.agent, outcome(receipt), receipt.id),
        );
    }
}

#[cfg(test)]
mod tests {
    use attache_protocol::Timestamp;

    use super::*;

    fn call(id: &str, parent: Option<&str>, agent: &str, start: i64, duration_ms: f64) -> Receipt {
        Receipt {
            id: id.into(),
            parent: parent.map(Into::into),
            agent: agent.into(),
            operation: Some("SendMessage".into()),
            time: Timestamp::from_unix_millis(start),
            duration_ms,
            ..Receipt::default()
        }
    }

    #[test]
    fn a_tree_has_cycles_orphans_and_each_calls_own_time() {
        let tree = build(
            "r",
            vec![
                call("late", Some("pruned"), "b", 90, 50.0),
                call("back", Some("one"), "a", 15, 5.0),
                call("two", Some("r"), "b", 20, 30.0),
                call("one", Some("r"), "b", 10, 20.0),
                call("r", None, "a", 0, 100.0),
            ],
        );
        let mut lines = Vec::new();
        add_lines(&tree, &mut Vec::new(), &mut lines);
        let show =
            |it: &Line<'_>| format!("{}{} {} {}", it.indent, it.receipt.id, it.own_ms, it.cycle);
        assert_eq!(
            Vec::from_iter(lines.iter().map(show)),
            [
                "r 50 false",
                "├ one 15 false",
                "│ └ back 5 true",
                "├ two 30 false",
                "└ late 50 false"
            ]
        );
    }

    #[test]
    fn every_call_has_a_mark_on_the_timeline() {
        let drawn = |start, ms| bar(&call("", None, "", start, ms), (0.0, 100.0));
        assert_eq!(drawn(25, 50.0), "·····██████████·····");
        assert_eq!(drawn(100, 0.0), "···················█");
    }
}
