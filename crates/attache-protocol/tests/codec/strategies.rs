//! Requests and responses as 1.0 JSON, in which `null` stands for a field that is not set.

use attache_protocol::Operation;
use base64::Engine;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

type Gen = BoxedStrategy<Value>;

fn object<const N: usize>(fields: [(&'static str, Gen); N]) -> Gen {
    let (keys, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
    values.prop_map(move |values| keys.iter().copied().zip(values).collect()).boxed()
}

fn one_of(values: Value) -> Gen {
    select(values.as_array().unwrap().clone()).boxed()
}

fn maybe(value: Gen) -> Gen {
    prop_oneof![Just(Value::Null), value].boxed()
}

fn list(item: Gen, least: usize) -> Gen {
    vec(item, least..3).prop_map(Value::from).boxed()
}

fn text() -> Gen {
    vec(any::<char>(), 0..6).prop_map(|letters| String::from_iter(letters).into()).boxed()
}

/// With the characters that mean something in paths, queries and resource names.
fn id() -> Gen {
    "[a-z][a-z0-9 /:?#%+&=é{}]{0,6}(:cancel)?".prop_map(Value::from).boxed()
}

fn config_id() -> Gen {
    "[a-z][a-z0-9 :?#%é]{0,6}".prop_map(Value::from).boxed()
}

fn flag() -> Gen {
    one_of(json!([null, true, false]))
}

fn count() -> Gen {
    one_of(json!([null, 0, 1, 100, i32::MAX]))
}

fn time() -> Gen {
    one_of(json!([null, "2026-01-31T09:30:00.123456789Z", "1969-12-31T23:59:59.5Z"]))
}

fn data() -> Gen {
    let fixed = json!([null, true, false, 0, -7, 0.1, 1e21, 1e-7, 9_007_199_254_740_993_u64]);
    let nest = |inner: Gen| prop_oneof![list(inner.clone(), 0), members(inner)];
    prop_oneof![one_of(fixed), text()].prop_recursive(3, 8, 2, nest).boxed()
}

fn members(value: Gen) -> Gen {
    btree_map("[a-c/~\"é]{0,2}", value, 0..3).prop_map(Value::from_iter).boxed()
}

fn metadata() -> Gen {
    maybe(members(data()))
}

/// Now and then, a field of a later version.
fn later(record: Gen) -> Gen {
    (record, prop::bool::weighted(0.1))
        .prop_map(|(mut record, is_later)| {
            if is_later {
                record["addedLater"] = json!({"n": 1});
            }
            record
        })
        .boxed()
}

fn part() -> Gen {
    let encode = |bytes: Vec<u8>| base64::prelude::BASE64_STANDARD.encode(bytes).into();
    let raw = vec(any::<u8>(), 0..200).prop_map(encode).boxed();
    let with = |key, content| {
        let (filename, media_type) = (maybe(text()), maybe(text()));
        object([
            (key, content),
            ("metadata", metadata()),
            ("filename", filename),
            ("mediaType", media_type),
        ])
    };
    later(
        prop_oneof![
            with("text", text()),
            with("raw", raw),
            with("url", text()),
            with("data", data())
        ]
        .boxed(),
    )
}

fn message() -> Gen {
    later(object([
        ("messageId", id()),
        ("contextId", maybe(id())),
        ("taskId", maybe(id())),
        ("role", one_of(json!(["ROLE_USER", "ROLE_AGENT", null]))),
        ("parts", list(part(), 1)),
        ("metadata", metadata()),
        ("extensions", list(text(), 0)),
        ("referenceTaskIds", list(id(), 0)),
    ]))
}

fn state() -> Gen {
    (0..=8).prop_map(Value::from).boxed()
}

fn status() -> Gen {
    let state = prop_oneof![8 => state(), 1 => one_of(json!(["TASK_STATE_PAUSED", 42]))].boxed();
    object([("state", state), ("message", maybe(message())), ("timestamp", time())])
}

fn artifact() -> Gen {
    object([
        ("artifactId", id()),
        ("name", text()),
        ("description", text()),
        ("parts", list(part(), 1)),
        ("metadata", metadata()),
        ("extensions", list(text(), 0)),
    ])
}

fn task() -> Gen {
    later(object([
        ("id", id()),
        ("contextId", maybe(id())),
        ("status", status()),
        ("artifacts", list(artifact(), 0)),
        ("history", list(message(), 0)),
        ("metadata", metadata()),
    ]))
}

fn push_config(task_id: Gen) -> Gen {
    let authentication = object([("scheme", text()), ("credentials", text())]);
    later(object([
        ("id", maybe(config_id())),
        ("taskId", task_id),
        ("url", id()),
        ("token", text()),
        ("authentication", maybe(authentication)),
    ]))
}

fn card() -> Gen {
    let texts = || list(id(), 0);
    let scopes = object([("list", texts())]);
    let requirements = || list(object([("schemes", object([("auth", scopes.clone())]))]), 0);
    let scheme = one_of(json!([
        {"apiKeySecurityScheme": {"location": "header", "name": "Key"}},
        {"httpAuthSecurityScheme": {"scheme": "Bearer", "bearerFormat": "JWT"}},
        {"openIdConnectSecurityScheme": {"openIdConnectUrl": "https://id.example"}},
        {"mtlsSecurityScheme": {}},
        {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": "t", "scopes": {"a": ""}}}}},
    ]));
    let interface =
        json!({"url": "https://a.example", "protocolBinding": "GRPC", "protocolVersion": "0.3"});
    let extension = object([("uri", id()), ("required", flag()), ("params", metadata())]);
    let skill = object([
        ("id", id()),
        ("name", id()),
        ("tags", texts()),
        ("securityRequirements", requirements()),
    ]);
    object([
        ("name", id()),
        ("description", text()),
        ("iconUrl", maybe(id())),
        ("supportedInterfaces", Just(json!([interface])).boxed()),
        ("capabilities", object([("streaming", flag()), ("extensions", list(extension, 0))])),
        ("securitySchemes", maybe(object([("auth", scheme)]))),
        ("securityRequirements", requirements()),
        ("defaultInputModes", texts()),
        ("skills", list(skill, 0)),
    ])
}

pub(crate) fn request(operation: Operation) -> Gen {
    use Operation as Op;
    later(match operation {
        Op::SendMessage | Op::SendStreamingMessage => {
            let configuration = object([
                ("acceptedOutputModes", list(text(), 0)),
                ("taskPushNotificationConfig", maybe(push_config(maybe(id())))),
                ("historyLength", count()),
                ("returnImmediately", flag()),
            ]);
            object([
                ("message", message()),
                ("configuration", maybe(configuration)),
                ("metadata", metadata()),
            ])
        }
        Op::GetTask => object([("id", id()), ("historyLength", count())]),
        Op::ListTasks => object([
            ("contextId", maybe(id())),
            ("status", state()),
            ("pageSize", count()),
            ("pageToken", text()),
            ("historyLength", count()),
            ("statusTimestampAfter", time()),
            ("includeArtifacts", flag()),
        ]),
        Op::CancelTask => object([("id", id()), ("metadata", metadata())]),
        Op::SubscribeToTask => object([("id", id())]),
        Op::CreateTaskPushNotificationConfig => push_config(id()),
        Op::GetTaskPushNotificationConfig | Op::DeleteTaskPushNotificationConfig => {
            object([("taskId", id()), ("id", config_id())])
        }
        Op::ListTaskPushNotificationConfigs => {
            object([("taskId", id()), ("pageSize", count()), ("pageToken", text())])
        }
        _ => object([]),
    })
}

pub(crate) fn response(operation: Operation) -> Gen {
    use Operation as Op;
    let answer = prop_oneof![object([("task", task())]), object([("message", message())])];
    match operation {
        Op::SendMessage => answer.boxed(),
        Op::SendStreamingMessage | Op::SubscribeToTask => {
            let status = object([
                ("taskId", id()),
                ("contextId", id()),
                ("status", status()),
                ("metadata", metadata()),
            ]);
            let artifact = object([
                ("taskId", id()),
                ("contextId", id()),
                ("artifact", artifact()),
                ("append", flag()),
                ("lastChunk", flag()),
                ("metadata", metadata()),
            ]);
            prop_oneof![
                answer,
                object([("statusUpdate", status)]),
                object([("artifactUpdate", artifact)])
            ]
            .boxed()
        }
        Op::GetTask | Op::CancelTask => task(),
        Op::ListTasks => {
            let tasks = vec(task(), 0..2).prop_map(Value::from).boxed();
            object([
                ("tasks", tasks),
                ("nextPageToken", text()),
                ("pageSize", count()),
                ("totalSize", count()),
            ])
        }
        Op::CreateTaskPushNotificationConfig | Op::GetTaskPushNotificationConfig => {
            push_config(id())
        }
        Op::ListTaskPushNotificationConfigs => {
            object([("configs", list(push_config(id()), 0)), ("nextPageToken", text())])
        }
        Op::GetExtendedAgentCard => card(),
        _ => object([]),
    }
}
