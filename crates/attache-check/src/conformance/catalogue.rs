//! Every check. An id is a lasting promise, and begins with its area.

use attache_protocol::{Binding, Version};

use super::Level;

/// The areas, in the order of a report.
pub const AREAS: [&str; 16] = [
    "discovery",
    "card",
    "signature",
    "tls",
    "version",
    "media",
    "errors",
    "data",
    "auth",
    "extensions",
    "tenant",
    "task",
    "history",
    "stream",
    "push",
    "equivalence",
];

/// What a check is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    /// The agent as a whole.
    Agent,
    Any,
    Http,
    Rpc,
    Rest,
    NotRpc,
}

#[derive(Debug)]
pub struct Check {
    pub id: &'static str,
    /// The level and the section at 1.0, if that version asks for it.
    pub current: Option<(Level, &'static str)>,
    /// The same at 0.3.
    pub old: Option<(Level, &'static str)>,
    /// Ids of the draft ACTS suite.
    pub acts: &'static [&'static str],
    pub title: &'static str,
    pub(super) fix: &'static str,
    pub(super) key: Id,
    scope: Scope,
}

impl Check {
    pub(super) fn area(&self) -> &'static str {
        self.id.split_once('.').map_or(self.id, |(area, _)| area)
    }

    /// The level and the section, if the check applies. No binding means the agent as a whole.
    pub(super) fn rule(&self, binding: Option<Binding>, version: Version) -> Option<(Level, &str)> {
        let applies = match (self.scope, binding) {
            (scope, None) => scope == Scope::Agent,
            (Scope::Agent, _) => false,
            (Scope::Any, _) => true,
            (Scope::Http, Some(binding)) => binding != Binding::Grpc,
            (Scope::Rpc, Some(binding)) => binding == Binding::JsonRpc,
            (Scope::Rest, Some(binding)) => binding == Binding::HttpJson,
            (Scope::NotRpc, Some(binding)) => binding != Binding::JsonRpc,
        };
        if version == Version::V0_3 { self.old } else { self.current }.filter(|_| applies)
    }
}

macro_rules! rule {
    () => {
        None
    };
    ($level:ident $section:literal) => {
        Some((Level::$level, $section))
    };
}

macro_rules! checks {
    ($($key:ident $id:literal $scope:ident [$($current:tt)*] [$($old:tt)*] [$($acts:literal)*]
        $title:literal $fix:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(super) enum Id { $($key,)* }

        pub const CHECKS: &[Check] = &[$(Check {
            id: $id,
            current: rule!($($current)*),
            old: rule!($($old)*),
            acts: &[$($acts),*],
            title: $title,
            fix: $fix,
            key: Id::$key,
            scope: Scope::$scope,
        },)*];
    };
}

checks! {
    CardFound "discovery.card" Agent [Must "8.1"] [Must "5.1"] ["CARD-DISC-001"]
        "The agent publishes a card"
        "serve the Agent Card as JSON at /.well-known/agent-card.json";
    WellKnown "discovery.well-known" Agent [Should "8.2"] [Should "5.3"] []
        "The card is at the current well-known path"
        "serve the card at /.well-known/agent-card.json too";
    MaxAge "discovery.max-age" Agent [Should "8.6.1"] [] ["CARD-CACHE-001"]
        "The card comes with a cache lifetime"
        "send Cache-Control: max-age=300 with the card";
    Etag "discovery.etag" Agent [Should "8.6.1"] [] ["CARD-CACHE-001"]
        "The card comes with an ETag"
        "send an ETag made from the card's version or content";
    Revalidation "discovery.revalidation" Agent [Should "8.6"] [] []
        "An unchanged card is not sent again"
        "answer 304 when If-None-Match holds the card's ETag";

    CardSchema "card.schema" Agent [Must "4.4.1"] [Must "5.5"] ["CARD-SCHEMA-001" "CARD-DISC-003" "CARD-DISC-004" "CARD-DISC-005"]
        "The card has the required fields, names and types"
        "mend what `attache card lint` reports";
    CardInterfaces "card.interfaces" Agent [Must "8.3.1"] [Must "5.6"] ["CARD-DISC-002"]
        "The card declares interfaces that clients can use"
        "give each interface an absolute URL that callers reach, and the exact name of its binding";
    CardSecurity "card.security" Agent [Must "4.5.1"] [Must "5.5.3"] []
        "The card's security schemes are well formed"
        "mend what `attache card lint` reports";
    CardTls "card.tls" Agent [Must "7.1"] [Must "4.1"] []
        "Public addresses use TLS"
        "serve the agent over TLS, and write https:// in the card";
    CardVersions "card.versions" Agent [Should "3.6"] [] ["CARD-DISC-006"]
        "Protocol versions have no patch number"
        "write protocolVersion as Major.Minor, such as 1.0";
    Reachable "card.reachable" Any [Must "8.3.1"] [Must "5.6.2"] ["CARD-DISC-007"]
        "The interface answers in the dialect that the card declares"
        "serve this binding and version at the card's address, or take the interface off the card";

    SignatureHeader "signature.header" Agent [Must "8.4.2"] [Must "5.5.6"] []
        "Each signature's protected header names its algorithm and key"
        "put alg and kid in the protected header, as `attache card sign` does";
    SignatureType "signature.type" Agent [Should "8.4.2"] [] []
        "Each signature has the type JOSE"
        "set typ to JOSE in the protected header";
    SignatureValid "signature.valid" Agent [Must "8.4.2"] [Must "5.5.6"] []
        "A signature holds"
        "sign the card again after every change, and publish the key";
    SignatureForm "signature.canonical" Agent [Must "8.4.1"] [] []
        "A signature covers the canonical form"
        "sign with `attache card sign`, which adds the specification's form beside the SDKs'";

    Certificate "tls.certificate" Any [Should "7.2"] [Should "4.2"] []
        "Clients can verify the certificate"
        "serve the whole chain of a current certificate for this host; name a private authority with `attache check --ca-cert`";
    Tls13 "tls.version" Any [Should "7.1"] [Should "4.1"] []
        "TLS 1.3 is offered"
        "turn on TLS 1.3 where TLS ends: in the server, the proxy or the load balancer";
    OldTls "tls.deprecated" Any [Should "13.4"] [Should "4.1"] []
        "SSL 3, TLS 1.0 and TLS 1.1 are refused"
        "set the lowest version to TLS 1.2";
    WeakCiphers "tls.ciphers" Any [Should "7.1"] [Should "4.1"] []
        "Weak cipher suites are refused"
        "allow only suites with AES-GCM or ChaCha20-Poly1305";
    Hsts "tls.hsts" Http [Should "13.4"] [] []
        "Answers tell clients to keep to HTTPS"
        "send Strict-Transport-Security: max-age=31536000";

    VersionUnknown "version.unsupported" Any [Must "3.6.2"] [] ["VER-NEG-001"]
        "An unknown major version is refused"
        "read A2A-Version on this binding, and answer VersionNotSupportedError";
    VersionMinor "version.minor" Any [Must "3.6.2"] [] []
        "An unknown minor version is refused"
        "compare Major.Minor, not the major number alone";
    VersionPatch "version.patch" Any [Must "3.6"] [] []
        "A patch number is ignored"
        "compare only Major.Minor of A2A-Version";
    VersionAbsent "version.absent" Any [Must "3.6.2"] [Must "3.2"] ["VER-NEG-002"]
        "A call without a version is taken as 0.3"
        "serve a call without A2A-Version as 0.3, or answer VersionNotSupportedError";
    VersionMethods "version.methods" Rpc [Must "3.6.2"] [] []
        "A 0.3 method at 1.0 is refused as such, or served"
        "choose the methods by A2A-Version, and answer -32601 to the others";
    VersionQuery "version.query" Http [May "3.6.1"] [] []
        "The version may come as a query parameter"
        "read ?A2A-Version= when the header is absent";

    CardType "media.card" Agent [Should "14.3"] [Should "5.1"] []
        "The card is labelled as JSON"
        "send Content-Type: application/json with the card";
    AnswerType "media.answer" Http [Must "9.1, 11.1"] [Must "3.2"] ["JSONRPC-CT-001"]
        "Answers are labelled as JSON"
        "send Content-Type: application/json; HTTP+JSON 1.0 should send application/a2a+json";
    A2aAnswer "media.a2a-answer" Rest [Should "11.1"] [] ["REST-CT-001"]
        "Results are labelled application/a2a+json"
        "send Content-Type: application/a2a+json";
    A2aRequest "media.a2a-request" Rest [Should "11.1"] [] []
        "Requests labelled application/a2a+json are read"
        "read application/a2a+json as JSON";
    StreamType "media.stream" Http [Must "9.4.2, 11.7"] [Must "3.3"] ["JSONRPC-SSE-001"]
        "Streams are server-sent events"
        "send Content-Type: text/event-stream, and each event in a data field";
    OddPart "media.part" Any [Must "3.1.1"] [Must "8.2, 11.1.5"] ["CORE-SEND-004"]
        "A file of an unknown type is taken, or refused as such"
        "read file bytes as binary, and answer ContentTypeNotSupportedError to a type that the agent does not take";
    PrivateFile "media.private-file" Any [Must "14.1.1"] [] []
        "A file at a private address is not fetched"
        "resolve a file's URL before fetching it, and refuse loopback, private and link-local addresses";

    GetMissing "errors.get-missing" Any [Must "3.1.3"] [Must "8.2, 11.1.5"] ["CORE-ERR-001" "REST-STATUS-001" "GRPC-STATUS-001"]
        "Reading an unknown task gives TaskNotFoundError"
        "answer -32001, HTTP 404 or NOT_FOUND";
    CancelMissing "errors.cancel-missing" Any [Must "3.1.5"] [Must "8.2, 11.1.5"] ["CORE-ERR-002"]
        "Canceling an unknown task gives TaskNotFoundError"
        "answer -32001, HTTP 404 or NOT_FOUND";
    BadJson "errors.bad-json" Http [Must "3.3.2"] [Must "8.1"] ["JSONRPC-ERR-002"]
        "A body that is not JSON is the caller's error"
        "answer -32700 or HTTP 400";
    BadRequest "errors.bad-request" Rpc [Must "9.5"] [Must "8.1"] ["CORE-ERR-006"]
        "JSON that is no request gives -32600"
        "answer -32600 to what is not a JSON-RPC 2.0 request object";
    BadMethod "errors.bad-method" Rpc [Must "9.5"] [Must "8.1"] ["JSONRPC-ERR-001"]
        "An unknown method gives -32601"
        "answer -32601";
    NoMessage "errors.no-message" Any [Must "3.3.2"] [Must "8.1"] []
        "A send without a message is the caller's error"
        "validate the request first, and answer -32602, HTTP 400 or INVALID_ARGUMENT";
    NoParts "errors.no-parts" Any [Should "5.7"] [] []
        "A message without parts is refused"
        "answer -32602, HTTP 400 or INVALID_ARGUMENT when parts is empty";
    Envelope "errors.envelope" Rpc [Must "9.3"] [Must "6.11.2"] ["JSONRPC-ENV-001" "JSONRPC-SSE-001"]
        "Every answer is a JSON-RPC 2.0 response"
        "send jsonrpc: \"2.0\", the request's id, and either result or error";
    ErrorBody "errors.body" Any [Must "3.3.2"] [Must "8"] ["CORE-ERR-005"]
        "Every error has a code and a message"
        "send a JSON-RPC error object, or a google.rpc.Status (over HTTP+JSON, under `error`)";
    DetailTypes "errors.detail-types" Http [Must "3.3.2"] [] ["CORE-ERR-008"]
        "Error details are a list of typed objects"
        "send a list, give each object an @type, and put only strings in an ErrorInfo's metadata";
    ErrorInfo "errors.error-info" NotRpc [Must "10.6, 11.6"] [] []
        "A2A errors carry an ErrorInfo"
        "add a google.rpc.ErrorInfo with the error's reason and the domain a2a-protocol.org";
    RpcErrorInfo "errors.rpc-error-info" Rpc [Should "9.5"] [] ["JSONRPC-ERR-003" "CORE-ERR-007"]
        "A2A errors carry an ErrorInfo in their data"
        "add a google.rpc.ErrorInfo with the error's reason and the domain a2a-protocol.org";

    Shape "data.shape" Any [Must "5.7"] [Must "6"] ["DM-SERIAL-002" "GRPC-STREAM-001"]
        "Results have the required fields and types"
        "write results as the protocol's schema defines them";
    FieldNames "data.field-names" Http [Must "5.5"] [Must "6"] ["DM-FMT-001"]
        "Field names are in camelCase"
        "write the JSON names of fields, not their protobuf names";
    Enums "data.enums" Http [Must "5.5"] [Must "6.3"] ["DM-FMT-002"]
        "States and roles are spelt as this version spells them"
        "write TASK_STATE_WORKING and ROLE_AGENT; in 0.3 JSON-RPC, working and agent";
    Timestamps "data.timestamps" Http [Must "5.6.1"] [] ["DM-SERIAL-001"]
        "Times are ISO 8601 in UTC"
        "write times as 2025-10-28T10:30:00.000Z";
    VersionShapes "data.one-version" Http [Should "A.2.1"] [Should "6"] []
        "Results have no shapes of another version"
        "write every result and event in the version of the request; 1.0 has no kind and no final";
    ValidText "data.text" Http [Must "14.1.1"] [Should "6"] []
        "Text is valid Unicode"
        "cut text between characters, not between the two halves of a surrogate pair";
    UnknownField "data.unknown-field" Http [Should "5.7"] [] ["DM-EXTRA-001"]
        "An unknown field is ignored"
        "ignore fields that the agent does not know";

    AuthMissing "auth.missing" Any [Must "7.4"] [Must "4.4"] ["SEC-AUTH-001" "SEC-AUTH-004"]
        "Calls without the required credential are refused"
        "authenticate every operation on this binding, or take the requirement off the card";
    AuthInvalid "auth.invalid" Any [Must "3.3.2"] [Must "4.4"] ["SEC-AUTH-001"]
        "A made-up credential is refused"
        "verify the credential, not only that there is one";
    Challenge "auth.challenge" Http [Should "7.4"] [Should "4.4"] ["SEC-AUTH-006"]
        "A 401 says how to authenticate"
        "send WWW-Authenticate with every 401";
    TaskScope "auth.task-scope" Any [Must "13.1"] [Must "4.4"] ["SEC-AUTH-003"]
        "A caller's task is hidden from a stranger"
        "check the caller before looking a task up";
    ExtendedGuard "auth.extended-guarded" Any [Must "13.3"] [Must "7.10"] ["SEC-EXTCARD-001" "SEC-EXTCARD-004"]
        "The extended card needs a valid credential"
        "authenticate requests for the extended card";
    ExtendedCard "auth.extended-card" Any [Must "3.1.11"] [Must "7.10"] ["CARD-EXT-001"]
        "The extended card is a valid card"
        "answer with a whole Agent Card, or with ExtendedAgentCardNotConfiguredError";
    ExtendedAbsent "auth.extended-undeclared" Any [Must "3.3.4"] [] ["SEC-EXTCARD-003"]
        "An undeclared extended card gives UnsupportedOperationError"
        "answer UnsupportedOperationError, or declare capabilities.extendedAgentCard";

    ExtensionUnknown "extensions.unknown" Any [Should "4.6.3"] [] []
        "An unknown extension is ignored"
        "go on without extensions that the agent does not know";
    ExtensionRequired "extensions.required" Any [Must "3.3.4"] [] []
        "A message without a required extension is refused"
        "answer ExtensionSupportRequiredError, or do not mark the extension as required";

    TenantServed "tenant.declared" Any [Must "8.3.1"] [] []
        "Calls that name the card's tenant are served"
        "route by the tenant (over HTTP+JSON, the first segment of the path), or take it off the card";
    TenantUnknown "tenant.unknown" Any [Must "3.3.2"] [] []
        "An unknown tenant does not break the agent"
        "validate the tenant, and answer with an error of the caller's";

    Send "task.send" Any [Must "3.1.1"] [Must "7.1"] ["CORE-SEND-001" "CORE-SEND-003"]
        "A message is answered with a task or a message"
        "answer with a Task that has an id and a state, or with a Message; for a slow agent, use `attache check --task-timeout`";
    Blocking "task.blocking" Any [Must "3.2.2"] [] []
        "A send waits until the task ends or needs its caller"
        "unless returnImmediately is set, answer once the task is terminal or interrupted";
    Immediate "task.immediate" Any [Must "3.2.2"] [] ["CORE-EXEC-001"]
        "A send with returnImmediately does not wait"
        "answer as soon as the task exists";
    Get "task.get" Any [Must "3.1.3"] [Must "7.3"] ["CORE-GET-001"]
        "A task can be read again"
        "keep tasks, and return their current state";
    UniqueIds "task.unique-ids" Any [Must "3.4.2"] [Must "6.1"] []
        "Each new task has a new id"
        "make a new id, such as a UUID, for each task";
    Context "task.context" Any [Must "3.4.1"] [] ["CORE-CTX-001"]
        "A caller's context id is kept or refused"
        "keep the message's contextId, or refuse the message; never replace it";
    SendMissing "task.send-missing" Any [Must "3.4.2"] [] []
        "A message to an unknown task gives TaskNotFoundError"
        "do not create a task under an id that the caller chose";
    Mismatch "task.context-mismatch" Any [Must "3.4.3"] [] ["CORE-MULTI-003" "CORE-MULTI-006"]
        "A message whose context is not its task's is refused"
        "compare the message's contextId with its task's";
    FollowUp "task.follow-up" Any [Must "3.4.3"] [Must "7.1"] ["CORE-MULTI-001" "CORE-MULTI-005"]
        "A task that needs input goes on in its own context"
        "continue the task that taskId names, and take the context from it";
    SendEnded "task.send-ended" Any [Must "3.1.1"] [Must "7.1"] ["CORE-SEND-002" "CORE-ERR-004"]
        "A message to an ended task is refused"
        "answer UnsupportedOperationError";
    Cancel "task.cancel" Any [Must "3.1.5"] [Must "7.4"] ["CORE-CANCEL-001"]
        "Canceling returns the task"
        "answer with the task in its new state, or with TaskNotCancelableError";
    CancelEnded "task.cancel-ended" Any [Must "3.1.5"] [Must "8.2, 11.1.5"] ["CORE-CANCEL-002" "CORE-ERR-003"]
        "Canceling an ended task gives TaskNotCancelableError"
        "answer -32002, HTTP 400 or FAILED_PRECONDITION";

    HistoryZero "history.zero" Any [Should "3.2.4"] [] ["CORE-HIST-001" "CORE-GET-002"]
        "A historyLength of 0 gives no history"
        "tell 0 from unset, and leave history out";
    HistoryLimit "history.limit" Any [Must "3.2.4"] [Must "7.3.1"] ["CORE-HIST-002"]
        "A historyLength of 1 gives the latest message at most"
        "return the last historyLength messages";
    List "history.list" Any [Must "3.1.4"] [] ["CORE-LIST-001"]
        "Tasks can be listed by their context"
        "serve ListTasks, with exactly the caller's tasks that pass its filters";
    LastPage "history.last-page" Http [Must "3.1.4"] [] ["CORE-LIST-003"]
        "The last page has an empty nextPageToken"
        "write nextPageToken even when it is \"\"";
    PageSize "history.page-size" Any [Must "3.3.2"] [] []
        "A negative page size is refused"
        "answer -32602, HTTP 400 or INVALID_ARGUMENT";
    ListArtifacts "history.list-artifacts" Any [Must "3.1.4"] [] ["CORE-LIST-002"]
        "Lists leave artifacts out unless asked"
        "omit the artifacts field unless includeArtifacts is true";
    ListOrder "history.list-order" Any [Must "3.1.4"] [] []
        "Lists begin with the latest change"
        "sort by status.timestamp, descending";
    Paging "history.paging" Any [Must "3.1.4"] [] []
        "Pages give each task once"
        "keep to pageSize, and continue after the task that pageToken stands for";

    StreamAbsent "stream.undeclared" Any [Must "3.3.4"] [] ["CORE-CAP-002"]
        "Undeclared streaming gives UnsupportedOperationError"
        "answer UnsupportedOperationError, or declare capabilities.streaming";
    SubscribeMissing "stream.subscribe-missing" Any [Must "3.1.6"] [Must "8.2, 11.1.5"] []
        "Subscribing to an unknown task gives TaskNotFoundError"
        "look the task up before the stream begins";
    FirstEvent "stream.first-event" Any [Must "3.1.2"] [Must "7.2"] ["STREAM-SSE-001"]
        "A stream begins with a task or a message"
        "send the Task before any update of it";
    TaskFirst "stream.task-first" Any [] [May "7.2"] []
        "A new task's stream has the task before its updates"
        "send the Task first; 0.3 does not require it, but 1.0 clients do";
    OneMessage "stream.one-message" Any [Must "3.1.2"] [May "7.2"] ["STREAM-MSG-001"]
        "A message is its stream's only event"
        "stream an answer in pieces as chunks of an artifact; clients stop reading at a Message";
    EventOrder "stream.order" Any [Must "3.5.2"] [Must "7.2"] []
        "Events are of one task, and in order"
        "send one task's events as they happen, and no update after its end";
    FirstChunk "stream.first-chunk" Any [Should "4.2.2"] [Should "7.2.3"] []
        "An artifact's first chunk is not marked as a continuation"
        "set append only on the chunks after the first";
    LateContent "stream.late-content" Any [Should "11.7"] [Should "7.2.2"] []
        "No content follows the event that ends a send"
        "send every chunk and message before the terminal or interrupted state";
    LastSnapshot "stream.last-snapshot" Any [Should "11.7"] [May "7.2"] []
        "A task that ends a stream has the artifacts that were streamed"
        "put the artifacts in the last Task, or end with a status update; clients replace their task with it";
    StreamCloses "stream.closes" Any [Must "3.1.2"] [Must "7.2"] ["STREAM-SSE-001"]
        "A stream closes cleanly when its task ends"
        "end the response after the terminal state, or after the one Message";
    Final "stream.final" Any [] [Should "7.2.2"] []
        "The status update that ends a stream is marked final"
        "set final on the last status update, also when the task waits for input";
    Snapshot "stream.snapshot" Any [Must "3.1.6"] [] ["STREAM-SSE-004" "STREAM-SUB-001"]
        "A subscription begins with the task"
        "send the current Task as the first event";
    Resubscribe "stream.resubscribe" Any [Must "3.1.6"] [Should "7.9"] ["STREAM-SUB-002" "STREAM-RESUB-001"]
        "A subscription reports the task's end, and closes"
        "send the terminal state to every subscriber, then end the response";
    Broadcast "stream.broadcast" Any [Must "3.5.2"] [] ["STREAM-MULTI-001" "STREAM-MULTI-002" "GRPC-STREAM-002"]
        "Subscribers get the same events, though another leaves"
        "give each subscriber a queue of its own";
    SubscribeEnded "stream.subscribe-ended" Any [Must "3.1.6"] [] ["STREAM-SUB-003"]
        "Subscribing to an ended task is refused"
        "answer UnsupportedOperationError";

    PushAbsent "push.undeclared" Any [Must "3.3.4"] [Must "8.2, 11.1.5"] ["CORE-CAP-001" "PUSH-CFG-004"]
        "Undeclared push gives PushNotificationNotSupportedError"
        "answer PushNotificationNotSupportedError, or declare capabilities.pushNotifications";
    PushMissing "push.missing" Any [Must "3.1.8"] [] ["PUSH-ERR-001"]
        "Reading an unknown config gives TaskNotFoundError"
        "answer -32001, HTTP 404 or NOT_FOUND";
    PushCreate "push.create" Any [Must "3.1.7"] [Must "7.5"] ["PUSH-CFG-001"]
        "A config can be created"
        "answer with the config, and its id";
    PushGet "push.get" Any [Must "3.1.8"] [Must "7.6"] ["PUSH-CFG-002"]
        "A config can be read by its id"
        "return the config that the id names";
    PushList "push.list" Any [Must "3.1.9"] [Must "7.7"] ["PUSH-LIST-001"]
        "A task's configs can be listed"
        "return every config of the task";
    PushDelete "push.delete" Any [Must "3.1.10"] [Must "7.8"] ["PUSH-CFG-003"]
        "A deleted config is gone"
        "remove the config that the id names";
    PushDeleteTwice "push.delete-twice" Any [Must "3.1.10"] [] ["PUSH-IDEM-001"]
        "Deleting twice is harmless"
        "answer a second deletion as the first";
    Delivery "push.delivery" Any [Must "4.3.3"] [Must "7.5"] ["PUSH-DELIV-002"]
        "The webhook is called"
        "POST the task's updates to each webhook";
    PushAuth "push.authentication" Any [Must "4.3.3"] [Should "9.5"] ["SEC-PUSH-001" "PUSH-DELIV-001"]
        "Notifications carry the config's credentials"
        "send Authorization: SCHEME CREDENTIALS from the config's authentication";
    PushPayload "push.payload" Any [Must "4.3.3"] [Should "9.5"] ["PUSH-DELIV-003"]
        "Notifications are in the version of their config"
        "POST a StreamResponse of the task; for a config made at 0.3, the 0.3 Task";
    PushType "push.media-type" Any [Should "4.3.3"] [] []
        "Notifications are labelled application/a2a+json"
        "send Content-Type: application/a2a+json";
    PushStops "push.stops" Any [Must "3.1.10"] [Must "7.8"] []
        "A deleted webhook hears no more"
        "stop deliveries when their config is deleted";
    PrivateWebhook "push.private-webhook" Any [Should "13.2"] [Should "10.2"] []
        "A webhook at a private address is not called"
        "resolve a webhook's URL, and refuse loopback, private and link-local addresses";

    SameErrors "equivalence.errors" Any [Must "5.1"] [Must "3.4.1"] []
        "The same request gives the same error on each binding"
        "serve all bindings from one request handler";
    SameAuth "equivalence.authentication" Any [Must "5.1"] [Must "3.4.1"] []
        "Each binding treats a stranger alike"
        "put the same authentication before every binding";
    Visible "equivalence.visible" Any [Must "5.1"] [Must "3.4.1"] []
        "Tasks made on other bindings are visible"
        "give all bindings one task store";
    SameTask "equivalence.task" Any [Must "5.1"] [Must "3.4.1"] []
        "An ended task reads the same on each binding"
        "write the same state, context and artifacts on every binding";
}
