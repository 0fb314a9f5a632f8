//! The spellings that tell one version of A2A from another.

use Era::{Before1, Only02, Only03};
use Weight::{AlsoMcp, Echo, Firm, Hint};

use super::pattern::Pattern;

/// The versions in which a spelling is right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Era {
    Only02,
    Before1,
    Only03,
    Current,
}

/// When a match counts. Every one needs a file that is about A2A.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Weight {
    Firm,
    /// The other generation has it too, in gRPC or in some SDK. See `label::settle_hints`.
    Hint,
    /// Common outside A2A: it counts beside another old marker.
    Echo,
    /// MCP has it too: firm, but an echo in a file that speaks of MCP.
    AlsoMcp,
}

pub(super) struct Rule {
    /// An old spelling and its successor have the same name.
    pub(super) name: &'static str,
    pub(super) era: Era,
    pub(super) weight: Weight,
    pub(super) pattern: Pattern,
    pub(super) replacement: &'static str,
}

const fn old(
    name: &'static str,
    era: Era,
    weight: Weight,
    pattern: &'static str,
    replacement: &'static str,
) -> Rule {
    Rule { name, era, weight, pattern: Pattern::new(pattern), replacement }
}

const fn new(name: &'static str, weight: Weight, pattern: &'static str) -> Rule {
    old(name, Era::Current, weight, pattern, "")
}

/// Of two rules that match at one place, the first is kept.
#[rustfmt::skip]
pub(super) static RULES: [Rule; 82] = [
    old("method-send", Only02, Firm, r"(?:^|[^\w/])(tasks/send)\b", "SendMessage"),
    old("method-send", Before1, Firm, r"(?:^|[^\w/])(message/send)\b", "SendMessage"),
    new("method-send", Firm, r"\bmethod«?\s*(?::|={1,3})\s*«(SendMessage)«"),
    new("method-send", Hint, r"«(SendMessage)«|(?:[|>]|→|改为|改成|调用|通过|使用)\s*\**(SendMessage)\b[^(]"),
    old("method-stream", Only02, Firm, r"\b(?:tasks/sendSubscribe|message/sendStream)\b", "SendStreamingMessage"),
    old("method-stream", Before1, Firm, r"(?:^|[^\w/])(message/stream)\b", "SendStreamingMessage"),
    new("method-stream", Firm, r"\bmethod«?\s*(?::|={1,3})\s*«(SendStreamingMessage)«"),
    new("method-stream", Hint, r"(?:^|[^\w.])(SendStreamingMessage)(?:[^\w(]|$)"),
    old("method-get", Before1, AlsoMcp, r"(?:^|[^\w/])(tasks/get)\b", "GetTask"),
    new("method-get", Firm, r"\bmethod«?\s*(?::|={1,3})\s*«(GetTask)«"),
    new("method-get", Hint, r"«(GetTask)«|(?:[|>]|→|改为|改成|调用|通过|使用)\s*\**(GetTask)\b[^(]"),
    old("method-cancel", Before1, AlsoMcp, r"(?:^|[^\w/])(tasks/cancel)\b", "CancelTask"),
    new("method-cancel", Firm, r"\bmethod«?\s*(?::|={1,3})\s*«(CancelTask)«"),
    new("method-cancel", Hint, r"«(CancelTask)«|(?:[|>]|→|改为|改成)\s*\**(CancelTask)\b[^(]"),
    old("method-list", Before1, AlsoMcp, r"(?:^|[^\w/])(tasks/list)\b", "ListTasks"),
    new("method-list", Hint, r"«(ListTasks)«"),
    old("method-subscribe", Before1, Firm, r"\btasks/resubscribe\b", "SubscribeToTask"),
    old("method-subscribe", Before1, Firm, r"\bTaskSubscription(?:Request)?\b", "SubscribeToTask"),
    new("method-subscribe", Firm, r"\bmethod«?\s*(?::|={1,3})\s*«(SubscribeToTask)«|\b(SubscribeToTaskRequest)\b"),
    new("method-subscribe", Hint, r"(?:^|[^\w.])(SubscribeToTask)(?:[^\w(]|$)"),
    old("method-push", Only02, Firm, r"\btasks/pushNotification/set\b", "CreateTaskPushNotificationConfig"),
    old("method-push", Only02, Firm, r"\btasks/pushNotification/get\b", "GetTaskPushNotificationConfig"),
    old("method-push", Before1, Firm, r"\btasks/pushNotificationConfig/set\b", "CreateTaskPushNotificationConfig"),
    old("method-push", Before1, Firm, r"\btasks/pushNotificationConfig/get\b", "GetTaskPushNotificationConfig"),
    old("method-push", Before1, Firm, r"\btasks/pushNotificationConfig/list\b", "ListTaskPushNotificationConfigs"),
    old("method-push", Before1, Firm, r"\btasks/pushNotificationConfig/delete\b", "DeleteTaskPushNotificationConfig"),
    new("method-push", Hint, r"«((?:Create|Get|List|Delete)TaskPushNotificationConfigs?)«"),
    old("method-extended-card", Only03, Firm, r"\bagent/getAuthenticatedExtendedCard\b", "GetExtendedAgentCard"),
    new("method-extended-card", Firm, r"«(GetExtendedAgentCard)«|\b(GetExtendedAgentCardRequest)\b"),

    old("card-interfaces", Only03, Firm, r"\b(?:preferred_?[tT]ransport|[aA]dditional_?[iI]nterfaces)\b", "supportedInterfaces"),
    old("card-interfaces", Only03, Firm, r"\b(PreferredTransport)(?::[ \t]| = )", "supportedInterfaces"),
    new("card-interfaces", Firm, r"\b[sS]upported_?[iI]nterfaces\b"),
    new("card-binding", Firm, r"\b[pP]rotocol_?[bB]inding\b"),
    old("card-version", Only02, Firm, r"\b[pP]rotocol_?[vV]ersion≔«?0\.[12](?:\.\d+)?\b«?", r#""protocolVersion": "1.0" in each of supportedInterfaces"#),
    old("card-version", Only03, Firm, r"\b[pP]rotocol_?[vV]ersion≔«?0\.3(?:\.\d+)?\b«?", r#""protocolVersion": "1.0" in each of supportedInterfaces"#),
    new("card-version", Hint, r"\b[pP]rotocol_?[vV]ersion≔«?1\.\d(?:\.\d+)?\b«?"),
    old("card-extended", Before1, Firm, r"\b[sS]upports_?[aA]uthenticated_?[eE]xtended_?[cC]ard\b", "capabilities.extendedAgentCard"),
    new("card-extended", Firm, r"\b((?:extendedAgentCard|extended_agent_card)≔[tT]rue|capabilities\.extended_?[aA]gent_?[cC]ard)\b"),
    old("card-history", Before1, Firm, r"\b[sS]tate_?[tT]ransition_?[hH]istory\b", "nothing: remove it"),
    old("card-security", Only02, Echo, r"(«authentication«)\s*:\s*\{\s*«schemes«[^{}]*\}\s*,\s*«(?:default|skills|capab)", "securitySchemes and securityRequirements"),
    old("card-security", Before1, Echo, r"(«security«)\s*:\s*\[", "securityRequirements"),
    new("card-security", Hint, r"(«securityRequirements«)\s*:"),
    old("oauth-flow", Before1, Firm, r"\b(implicit|password)«?\s*[:=]\s*(?:\{|\w*OAuthFlow\()?\s*«?(?:authorization|token)_?[uU]rl", "authorizationCode with pkceRequired, or deviceCode"),
    new("oauth-flow", Firm, r"\b(?:[pP]kce_?[rR]equired|DeviceCodeOAuthFlow|device_?[aA]uthorization_?[uU]rl)\b"),

    old("state", Before1, Firm, r"\b(?:state«?[ \t]*:|status(?:\.|«\]\[«)state«?\]?\s*[=!]==?|TaskStatus\(state=)\s*«(?:submitted|working|completed|canceled|failed|rejected)«|«(?:input|auth)-required«|\bTaskState\.(?:submitted|working|completed|canceled|failed|rejected|(?:input|auth)_required)\b", "TASK_STATE_*"),
    new("state", Hint, r"\bTASK_STATE_(?:SUBMITTED|WORKING|COMPLETED|CANCELED|FAILED|REJECTED|(?:INPUT|AUTH)_REQUIRED)\b"),
    old("state-cancelled", Before1, Firm, r"\bTASK_STATE_CANCELLED\b", "TASK_STATE_CANCELED"),
    old("role", Before1, Firm, r"\b(role≔«agent«|Role\.(?:user|agent)\b)|\bmessage«?\s*[:=]\s*\{\s*«?(role≔«user«),\s*«?(?:parts|messageId|kind)|\bmessageId[^\n{}]*,\s*«?(role≔«user«)", "ROLE_*"),
    old("role", Before1, Echo, r"\b(role≔«user«),\s*«?(?:parts|messageId)", "ROLE_*"),
    new("role", Hint, r"\b(ROLE_AGENT)\b|(?:\b[rR]ole(?:\.|≔«?)|`)(ROLE_USER)\b"),
    old("kind", Only02, Firm, r"\bparts«?\s*[:=]\s*\[\s*\{\s*(«type«\s*:\s*«(?:text|file|data)«)", "nothing: the member (text, raw, url, data) names a part's kind"),
    old("kind", Before1, Firm, r#"«?\bkind≔«(?:text|file|data|status-update|artifact-update)«|"kind\\*"\s*:\s*«(?:task|message)«"#, "nothing: the member (text, data, task, statusUpdate, …) names the kind"),
    new("kind", Hint, r"(«(?:status|artifact)Update«)\s*:"),
    old("part-type", Before1, Firm, r"\b(TextPart\(\s*text=|DataPart\(\s*data=|FilePart\(\s*file=|part\.root\b)", "Part(text=…), Part(data=…), Part(raw=…) or Part(url=…)"),
    old("final", Before1, Echo, r"«?\bfinal«?\s*[:=]\s*(?:[tT]rue|[fF]alse)\b", "nothing: the stream's end says so"),
    old("blocking", Before1, Echo, r"«?\bblocking«?\s*[:=]\s*(?:[tT]rue|[fF]alse)\b", "returnImmediately, with the opposite value"),
    new("blocking", Firm, r"\b[rR]eturn_?[iI]mmediately\b"),

    old("card-path", Only02, Firm, r"\.well-known/agent\.json\b", ".well-known/agent-card.json"),
    old("extended-card-path", Before1, Firm, r"\bagent/authenticatedExtendedCard\b|/v1/card\b", "/extendedAgentCard"),
    new("extended-card-path", Firm, r"/extendedAgentCard\b"),
    old("rest-path", Before1, Hint, r"/v1/message:(?:send|stream)\b", "the same path without /v1"),
    new("rest-path", Hint, r"(?:[^1]|[^v]1)(/message:(?:send|stream))\b"),
    old("grpc-package", Before1, Firm, r"(?:^|[^\w.])(a2a\.v1\.A2AService|package a2a\.v1\b|(?:from|import) a2a\.grpc\b)", "lf.a2a.v1"),
    new("grpc-package", Firm, r"\blf(?:\.|::)a2a(?:\.|::)v1\b"),
    old("version-header", Only03, Firm, r"(?i)\bA2A-Version≔«?0\.[23]\b«?", "A2A-Version: 1.0"),
    new("version-header", Firm, r"(?i)\bA2A-Version≔«?1\.\d\b«?"),
    old("extensions-header", Before1, Firm, r"(?i)\bX-A2A-Extensions\b", "A2A-Extensions"),
    new("extensions-header", Hint, r"(?:^|[^\w-])(A2A-Extensions)\b"),
    new("error-domain", Firm, r"\bdomain≔«a2a-protocol\.org«"),
    new("media-type", Firm, r"\bapplication/a2a\+json\b"),

    old("sdk-api", Only02, Firm, r"\b(?:TaskSendParams|SendTask(?:Streaming)?Request)\b", "SendMessageRequest"),
    old("sdk-api", Before1, Firm, r"\b(?:A2A(?:Starlette|FastAPI|RESTFastAPI)Application|a2a\.server\.apps)\b", "a2a.server.routes"),
    old("sdk-api", Before1, Firm, r"\bnew_agent_(?:text|parts)_message\b", "a2a.helpers"),
    old("sdk-api", Before1, Firm, r"\bA2AExpressApp\b", "jsonRpcHandler and agentCardHandler"),
    old("sdk-api", Before1, Hint, r"\bMessageSendParams\b", "SendMessageRequest"),
    old("sdk-api", Before1, Hint, r"\b(?:SendMessage|SendStreamingMessage|GetTask|CancelTask)SuccessResponse\b", "the result itself: a Task, a Message or a StreamResponse"),
    old("sdk-api", Before1, Hint, r"\b(?:SetTaskPushNotificationConfig|GetAuthenticatedExtendedCard)(?:Success)?(?:Request|Response)\b", "CreateTaskPushNotificationConfig or GetExtendedAgentCard"),
    old("sdk-api", Before1, Hint, r"\bITaskManager\b", "IAgentHandler"),
    new("sdk-api", Firm, r"\b(?:a2a\.server\.routes|a2a\.types\.a2a_pb2|from a2a\.(?:helpers|compat)|create_(?:jsonrpc|rest|agent_card)_routes|IAgentHandler)\b"),
    old("sdk-import", Only03, Hint, r#""(github\.com/a2aproject/a2a-go/(?:a2a|log|internal)\w*)"#, "github.com/a2aproject/a2a-go/v2"),
    old("sdk-import", Before1, Hint, r"\bimport (?:static )?(io\.a2a\.\w+)", "org.a2aproject.sdk"),
    new("sdk-import", Firm, r#""(github\.com/a2aproject/a2a-go/v2/\w+)|\b(org\.a2aproject\.sdk\.\w+)"#),
];
