//! Conditions in CEL: the checks that they pass when they are loaded, and their bounded evaluation.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SourceInfo};
use cel::common::types::{CelBool, CelString, STRING_TYPE};
use cel::common::value::CowVal;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value};
use regex::Regex;

use super::input::{CONTENT_VARIABLES, Input, VARIABLES, why_never_equal};
use super::rule::Fault;

const MAX_STEPS: u64 = 100_000;
/// Evaluation recurses on the stack of a call.
const MAX_DEPTH: usize = 32;
/// The parser needs far more than that.
const PARSER_STACK_BYTES: usize = 64 << 20;
const TYPES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

pub(super) struct Condition {
    expression: IdedExpr,
    env: Arc<Env>,
    pub(super) reads: Reads,
}

#[derive(Default)]
pub(super) struct Reads {
    pub(super) content: bool,
    pub(super) operation: bool,
    pub(super) inherited_claims: bool,
}

impl Condition {
    pub(super) fn compile(source: &str) -> Result<Self, Fault> {
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let compiled = thread.spawn_scoped(scope, || Self::compile_here(source)).ok()?;
            compiled.join().ok()
        })
        .unwrap_or_else(|| Err(Fault::at("when", 0, "it cannot be read as CEL")))
    }

    fn compile_here(source: &str) -> Result<Self, Fault> {
        let mut env = Env::stdlib();
        let failed = |error: cel::DeclarationError| Fault::of("when", error.to_string());
        env.add_extension(cel::extensions::strings).map_err(failed)?;
        env.set_options(RuntimeOptions::default().with_max_iterations(MAX_STEPS));
        let (mut expression, places) =
            env.parser().parse_with_source_info(source).map_err(|all| {
                let (place, message) =
                    all.errors.first().map(|it| (it.pos, &*it.msg)).unwrap_or_default();
                Fault::at("when", offset_of(source, place), message)
            })?;
        let mut checker = Checker {
            env: &env,
            places: &places,
            bound: Vec::new(),
            patterns: HashMap::new(),
            reads: Reads::default(),
        };
        checker.check(&mut expression, 0)?;
        checker.check_outcome(&expression)?;
        let Checker { patterns, reads, .. } = checker;
        // The library's own `matches` would compile its pattern again for every call.
        env.add_overload_with("matches", "matches", vec![STRING_TYPE, STRING_TYPE], move |given| {
            let text = |index: usize| given.get(index)?.downcast_ref::<CelString<'_>>();
            let found = text(1).and_then(|pattern| patterns.get(pattern.inner())).zip(text(0));
            let found = found.ok_or(ExecutionError::MissingArgumentOrTarget)?;
            Ok(CowVal::owned(CelBool::from(found.0.is_match(found.1))))
        })
        .map_err(failed)?;
        Ok(Self { expression, env: Arc::new(env), reads })
    }

    /// The error says why it failed, and quotes nothing of the call.
    pub(super) fn holds(&self, input: &Input<'_>) -> Result<bool, String> {
        let mut context = Context::with_env(Arc::clone(&self.env));
        context.set_variable_resolver(input);
        context.set_interrupt(&input.deadline);
        match catch_unwind(AssertUnwindSafe(|| context.resolve(&self.expression))) {
            Ok(Ok(Value::Bool(holds))) => Ok(holds),
            Ok(Ok(_)) => Err("it gave neither true nor false".into()),
            Ok(Err(error)) => Err(self.explain(&error, input)),
            Err(_) => Err("it could not be evaluated".into()),
        }
    }

    fn explain(&self, error: &ExecutionError, input: &Input<'_>) -> String {
        match error {
            // A key that the condition itself does not name comes from the call.
            ExecutionError::NoSuchKey(key)
                if format!("{:?}", self.expression).contains(&format!("{key:?}")) =>
            {
                format!("there is no key {key:?}; test for it with has()")
            }
            ExecutionError::NoSuchKey(_) => "a key is missing".into(),
            ExecutionError::UndeclaredReference(name) => input.why_missing(name),
            ExecutionError::NoSuchOverload(_) | ExecutionError::UnexpectedType { .. } => {
                error.to_string()
            }
            ExecutionError::IterationBudgetExceeded { .. } => {
                format!("it took over the limit of {MAX_STEPS} steps")
            }
            ExecutionError::Interrupted => "it took too long".into(),
            ExecutionError::IndexOutOfBounds(_) => "an index is past the end of a list".into(),
            _ => "a value does not fit the operation on it".into(),
        }
    }
}

/// The parser counts lines and characters from 1.
fn offset_of(source: &str, (line, column): (isize, isize)) -> usize {
    let [line, column] = [line, column].map(|number| usize::try_from(number - 1).unwrap_or(0));
    let start: usize = source.split_inclusive('\n').take(line).map(str::len).sum();
    start + source[start..].chars().take(column).map(char::len_utf8).sum::<usize>()
}

/// The library has no type checker, so a misspelt name would otherwise fail only in a call.
struct Checker<'a> {
    env: &'a Env,
    places: &'a SourceInfo,
    /// The variables of the macros around the expression.
    bound: Vec<String>,
    patterns: HashMap<String, Regex>,
    reads: Reads,
}

impl Checker<'_> {
    fn fault(&self, id: u64, message: impl Into<String>) -> Fault {
        Fault::at(
            "when",
            self.places.offset_for(id).map_or(0, |(start, _)| start as usize),
            message,
        )
    }

    fn check(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), Fault> {
        let (id, depth) = (node.id, depth + 1);
        if depth > MAX_DEPTH {
            let message =
                format!("it nests over {MAX_DEPTH} levels deep; split it into several rules");
            return Err(self.fault(id, message));
        }
        match &mut node.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.check_name(id, name, None),
            Expr::Select(select) => match &select.operand.expr {
                Expr::Ident(name) => self.check_name(select.operand.id, name, Some(&select.field)),
                _ => self.check(&mut select.operand, depth),
            },
            Expr::Call(call) => {
                self.check_function(id, call)?;
                self.check_comparison(call)?;
                let target = call.target.as_deref_mut().into_iter();
                target.chain(&mut call.args).try_for_each(|inner| self.check(inner, depth))
            }
            Expr::List(list) => list.elements.iter_mut().try_for_each(|it| self.check(it, depth)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => self
                    .check(&mut entry.key, depth)
                    .and_then(|()| self.check(&mut entry.value, depth)),
                EntryExpr::StructField(_) => Err(self.fault(id, "this is no entry of a map")),
            }),
            Expr::Comprehension(each) => {
                self.check(&mut each.iter_range, depth)?;
                let outer = self.bound.len();
                self.bound.extend([each.iter_var.clone(), each.accu_var.clone()]);
                self.check(&mut each.loop_step, depth)?;
                self.bound.truncate(outer);
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => {
                Err(self.fault(id, "a rule has no message types; write a map as {\"key\": value}"))
            }
        }
    }

    fn check_name(&mut self, id: u64, name: &str, field: Option<&str>) -> Result<(), Fault> {
        if self.bound.iter().any(|bound| bound == name) || field.is_none() && TYPES.contains(&name)
        {
            return Ok(());
        }
        let Some((_, fields)) = VARIABLES.iter().find(|(known, _)| *known == name) else {
            let known = VARIABLES.map(|(name, _)| name).join(", ");
            return Err(self.fault(
                id,
                format!(
                    "there is no variable `{name}`; there are {known}, and text goes in quotes"
                ),
            ));
        };
        self.reads.content |= CONTENT_VARIABLES.contains(&name);
        self.reads.operation |= name == "operation";
        self.reads.inherited_claims |=
            name == "onBehalfOf" && matches!(field, None | Some("claims"));
        match field.filter(|field| name != "arguments" && !fields.contains(field)) {
            None => Ok(()),
            Some(field) if fields.is_empty() => Err(self.fault(
                id,
                format!("`{name}` has no fields, so none called `{field}`; in a list, look with `data.exists(d, has(d.{field}))`"),
            )),
            Some(field) => {
                Err(self.fault(id, format!("`{name}` has no `{field}`; it has {}", fields.join(", "))))
            }
        }
    }

    fn check_function(&mut self, id: u64, call: &mut CallExpr) -> Result<(), Fault> {
        let name = &call.func_name;
        let is_operator = !name.starts_with(char::is_alphabetic);
        if name != "matches" {
            return match is_operator || self.env.function(name).is_some() {
                true => Ok(()),
                false => Err(self.fault(
                    id,
                    format!("there is no function `{name}`, or none with these arguments"),
                )),
            };
        }
        call.args.splice(..0, call.target.take().map(|target| *target));
        let [_, IdedExpr { expr: Expr::Literal(LiteralValue::String(pattern)), id }] =
            &call.args[..]
        else {
            return Err(self.fault(id, "`matches` takes one pattern, in quotes"));
        };
        let regex = Regex::new(pattern).map_err(|error| {
            let cause = error.to_string();
            self.fault(
                *id,
                format!(
                    "this is no regular expression ({})",
                    cause.lines().last().unwrap_or_default()
                ),
            )
        })?;
        self.patterns.insert(pattern.inner().into(), regex);
        Ok(())
    }

    /// Catches a comparison with a text that the other side can never be.
    fn check_comparison(&self, call: &CallExpr) -> Result<(), Fault> {
        let ([left, right], "_==_" | "_!=_" | "@in") = (&call.args[..], call.func_name.as_str())
        else {
            return Ok(());
        };
        let others = match &right.expr {
            Expr::List(list) if call.func_name == "@in" => &list.elements[..],
            _ => std::slice::from_ref(right),
        };
        let turned = (call.func_name != "@in").then_some((right, left));
        for (subject, other) in others.iter().map(|other| (left, other)).chain(turned) {
            let (name, field) = match &subject.expr {
                Expr::Ident(name) => (name, ""),
                Expr::Select(select) => match &select.operand.expr {
                    Expr::Ident(name) => (name, select.field.as_str()),
                    _ => continue,
                },
                _ => continue,
            };
            if let Expr::Literal(LiteralValue::String(text)) = &other.expr
                && !self.bound.contains(name)
                && let Some(message) = why_never_equal(name, field, text.inner())
            {
                return Err(self.fault(other.id, message));
            }
        }
        Ok(())
    }

    /// Catches the plainest conditions that are neither true nor false, such as `agent.name`.
    fn check_outcome(&self, whole: &IdedExpr) -> Result<(), Fault> {
        let is_value = match &whole.expr {
            Expr::Literal(literal) => !matches!(literal, LiteralValue::Boolean(_)),
            Expr::Ident(_) | Expr::List(_) | Expr::Map(_) => true,
            Expr::Select(select) => {
                !select.test
                    && matches!(&select.operand.expr, Expr::Ident(name) if name != "arguments")
            }
            _ => false,
        };
        if is_value {
            return Err(
                self.fault(whole.id, "this is neither true nor false; compare it with something")
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use attache_protocol::{Message, Part, SendMessageRequest};

    use super::super::{Content, Subject};
    use super::*;

    fn holds(source: &str, data: &str) -> Result<bool, String> {
        let parts = [Part::text("Refund order 12"), Part::data(data.parse().unwrap())];
        let mut send = SendMessageRequest::from(Message::user("m", parts));
        let (subject, content) = (Subject::for_tests(), Content::Send(&mut send));
        Condition::compile(source).unwrap().holds(&Input::new(&subject, &content))
    }

    #[test]
    fn a_mistake_is_found_where_it_is() {
        for (source, rest, cause) in [
            ("'é' == agnet.name", "agnet.name", "no variable `agnet`"),
            ("true &&\n  agent.nmae == 'x'", "agent.nmae == 'x'", "has no `nmae`"),
            ("data.amount > 1", "data.amount > 1", "data.exists"),
            ("data.exists(d, e > 1)", "e > 1)", "no variable `e`"),
            ("data.all(d, true) && d > 1", "d > 1", "no variable `d`"),
            ("text.containz('x')", "('x')", "no function `containz`"),
            ("text.matches('(')", "'(')", "no regular expression"),
            ("text.matches(tool)", "(tool)", "in quotes"),
            ("'é' == 'é' &&\n depth > > 1", "> 1", "Syntax error"),
            ("agent == 'billing'", "'billing'", "compare `agent.name`"),
            ("'verifed' != agent.tier", "'verifed' != agent.tier", "listed, probed, verified"),
            ("operation in ['GetTask', 'message/send']", "'message/send']", "SendMessage"),
            ("agent.name", ".name", "neither true nor false"),
        ] {
            let fault = Condition::compile(source).err().unwrap();
            assert!(fault.message.contains(cause), "{fault:?}");
            assert_eq!(&source[fault.offset.unwrap()..], rest);
        }
        for deep in [
            "(".repeat(4000),
            "1+".repeat(4000) + "1",
            "!".repeat(8000),
            "text".to_owned() + &"[0]".repeat(2000),
        ] {
            assert!(Condition::compile(&deep).is_err());
        }
    }

    #[test]
    fn numbers_compare_whole_or_not() {
        for (source, amount, expected) in [
            ("> 1000", "1000.5", true),
            ("> 1000", "1000.0", false),
            ("> 1000.5", "1001", true),
            ("== 1000", "1e3", true),
            ("== 1000.0", "1000", true),
            ("in [1, 2]", "2.0", true),
            ("in [1.0, 2.0]", "2", true),
            ("> 1000", "18446744073709551615", true),
            ("> 1000", "1e30", true),
            ("== 9007199254740993", "9007199254740992", false),
        ] {
            let (source, data) =
                (format!("data[0].amount {source}"), format!(r#"{{"amount": {amount}}}"#));
            assert_eq!(holds(&source, &data), Ok(expected), "{source} {data}");
        }
    }

    #[test]
    fn every_variable_has_a_value() {
        let source = r#"caller.name == "ada" && onBehalfOf == caller && !has(caller.claims.x) && caller.team == ""
            && agent.name == "billing" && agent["kind"] == "a2a" && agent.tier == "listed" && depth == 0
            && operation == "SendMessage" && tool == "" && arguments == {} && files == []
            && text.lowerAscii().matches("^refund .* \\d+$") && type(data[0]) == map"#;
        assert_eq!(holds(source, "{}"), Ok(true));
    }

    #[test]
    fn a_failure_says_why_and_quotes_nothing_of_the_call() {
        let many = format!("[{}0]", "0,".repeat(1000));
        for (source, data, cause) in [
            ("data[0].amount > 1", "{}", "no key \"amount\""),
            ("data[0].amount > 1", r#"{"amount": "s3cret"}"#, "string, int"),
            ("data[0].amount > 1", r#"{"amount": 5000, "amount": 1}"#, "key twice"),
            ("data[0][data[0].k] > 1", r#"{"k": "s3cret"}"#, "a key is missing"),
            ("int(data[0]) > 1", r#""s3cret""#, "does not fit"),
            ("data[0].all(a, data[0].all(b, a == b))", &many, "steps"),
        ] {
            let why = holds(source, data).unwrap_err();
            let is_bounded = cause == "steps" && why.contains("too long");
            assert!((why.contains(cause) || is_bounded) && !why.contains("s3cret"), "{why}");
        }
    }
}
