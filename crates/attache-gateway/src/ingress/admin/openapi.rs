//! Routes that describe themselves. The OpenAPI description is made from the types of the handlers,
//! so it cannot fall behind them.

use std::sync::Arc;

use axum::handler::Handler;
use axum::routing::{MethodFilter, on};
use axum::{Json, Router};
use http::{HeaderMap, Method};
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::messages::Lines;
use super::{BASE, By, Created, Done, Input, Name, Query, Shared};
use crate::ingress::Services;
use crate::problem::{ErrorBody, Problem};

#[derive(Default)]
pub(super) struct Api {
    pub(super) router: Router<Arc<Services>>,
    pub(super) routes: Vec<Route>,
}

pub(super) struct Route {
    method: Method,
    path: &'static str,
    summary: &'static str,
    describe: fn(&mut Operation<'_>),
    is_public: bool,
}

impl Api {
    /// `route` is a method and a path, such as `GET /agents`.
    pub(super) fn route<H, T, A>(
        mut self,
        route: &'static str,
        summary: &'static str,
        handler: H,
    ) -> Self
    where
        H: Handler<T, Arc<Services>> + Signature<A>,
        T: 'static,
    {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        let method: Method = method.parse().unwrap_or_default();
        let filter = MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET);
        self.router = self.router.route(path, on(filter, handler));
        self.routes.push(Route { method, path, summary, describe: H::describe, is_public: false });
        self
    }

    /// A route that is described as needing no token.
    pub(super) fn public_route<H, T, A>(
        self,
        route: &'static str,
        summary: &'static str,
        handler: H,
    ) -> Self
    where
        H: Handler<T, Arc<Services>> + Signature<A>,
        T: 'static,
    {
        let mut api = self.route(route, summary, handler);
        api.routes.last_mut().into_iter().for_each(|route| route.is_public = true);
        api
    }
}

pub(super) fn description(routes: &[Route]) -> Value {
    let settings = || {
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into())
    };
    // A type may be sent and received, with other fields required. Only one form can have its name.
    let mut inputs = settings().with(|it| it.inline_subschemas = true).into_generator();
    let mut outputs = settings().for_serialize().into_generator();
    let mut paths = Map::new();
    for Route { method, path, summary, describe, is_public } in routes {
        let method = method.as_str().to_lowercase();
        let words = path.split(['/', '{', '}', '.']).filter(|word| !word.is_empty());
        let json = json!({
            "operationId": words.fold(method.clone(), |id, word| format!("{id}_{word}")),
            "summary": summary,
            "parameters": [],
            "responses": {"4XX": {"$ref": "#/components/responses/Error"}, "5XX": {"$ref": "#/components/responses/Error"}},
        });
        let mut operation = Operation { path, json, inputs: &mut inputs, outputs: &mut outputs };
        describe(&mut operation);
        if *is_public {
            operation.json["security"] = json!([]);
        }
        paths.entry(format!("{BASE}{path}")).or_insert(json!({}))[method] = operation.json;
    }
    let error = json!({
        "description": "It failed. Status 422 means that the agent was at fault, and not the request",
        "content": {"application/json": {"schema": outputs.subschema_for::<ErrorBody>()}},
    });
    json!({
        "openapi": "3.1.0",
        "info": {"title": "attache admin API", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"operator": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"operator": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": error},
            "schemas": outputs.take_definitions(true),
        },
    })
}

/// JSON's integers have no end, and ours do.
fn bound_integer(schema: &mut Schema) {
    let most = match schema.get("format").and_then(Value::as_str) {
        Some("uint" | "uint64") => usize::MAX,
        Some("uint32") => u32::MAX as usize,
        _ => return,
    };
    if schema.get("maximum").is_none() {
        schema.insert("maximum".into(), most.into());
    }
}

pub(super) struct Operation<'a> {
    path: &'static str,
    json: Value,
    inputs: &'a mut SchemaGenerator,
    outputs: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    fn input<T: JsonSchema>(&mut self) -> Schema {
        // A generator's own transforms do not reach the schemas that it inlines.
        let mut schema = self.inputs.subschema_for::<T>();
        RecursiveTransform(bound_integer).transform(&mut schema);
        schema
    }

    fn takes(&mut self, parameter: Value) {
        self.json["parameters"]
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.push(parameter.clone()));
    }

    fn gives<T: JsonSchema>(&mut self, status: &str, description: &str) {
        let content = json!({"application/json": {"schema": self.outputs.subschema_for::<T>()}});
        self.json["responses"][status] = json!({"description": description, "content": content});
    }
}

/// What an argument or a result of a handler says of its route.
pub(super) trait Part {
    fn describe(_: &mut Operation<'_>) {}
}

impl Part for Shared {}
impl Part for By {}
impl Part for HeaderMap {}

impl Part for Name {
    fn describe(operation: &mut Operation<'_>) {
        let name = operation.path.split(['{', '}']).nth(1);
        operation.takes(
            json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
        );
    }
}

impl<T: JsonSchema> Part for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        let object = operation.input::<T>().to_value();
        for (name, schema) in object["properties"].as_object().into_iter().flatten() {
            operation.takes(
                json!({"name": name, "in": "query", "schema": without_null(schema.clone())}),
            );
        }
    }
}

/// A query has no null: a parameter is left out instead.
fn without_null(mut schema: Value) -> Value {
    let Some(fields) = schema.as_object_mut() else { return schema };
    fields.retain(|_, value| !value.is_null());
    for choices in fields.values_mut().filter_map(Value::as_array_mut) {
        choices.retain(|one| {
            !(one.is_null()
                || one == "null"
                || one["type"] == "null"
                || one.get("const") == Some(&Value::Null))
        });
    }
    schema
}

impl<T: JsonSchema> Part for Input<T> {
    fn describe(operation: &mut Operation<'_>) {
        let content = json!({"application/json": {"schema": operation.input::<T>()}});
        operation.json["requestBody"] = json!({"required": true, "content": content});
    }
}

impl<T: Part> Part for Result<T, Problem> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl<T: JsonSchema> Part for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.gives::<T>("200", "The answer");
    }
}

impl<T: JsonSchema> Part for Created<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.gives::<T>("201", "What was made");
    }
}

impl Part for Done {
    fn describe(operation: &mut Operation<'_>) {
        operation.json["responses"]["204"] = json!({"description": "Done"});
    }
}

impl Part for Lines {
    fn describe(operation: &mut Operation<'_>) {
        let lines = "`{receipt}`, then `{event, wire}` for each event, and `{error}` if the call fails. The event that settles a task also has the `message` of its answer";
        operation.json["responses"]["200"] =
            json!({"description": lines, "content": {"application/jsonl": {}}});
    }
}

/// A handler whose arguments are `A`.
pub(super) trait Signature<A> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! signatures {
    ($(($($argument:ident)*))*) => {$(
        impl<F, R, $($argument: Part),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> R,
            R: Future<Output: Part>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                R::Output::describe(operation);
            }
        }
    )*};
}

signatures!((A) (A B) (A B C) (A B C D));
