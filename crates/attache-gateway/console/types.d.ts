// The types that the scripts' JSDoc comments share. Only `tsc` reads this file.

/** What an element can hold. Lists are flattened, and null, false and "" are left out. */
type Child = Node | string | number | null | undefined | false | Child[];

/** A function listens for an event, `style` sets properties, and anything else is an attribute. */
type Attributes = {
  [name: string]: string | number | boolean | null | undefined | ((event: any) => unknown) | object;
};

/** The element that a selector such as `a.button` makes. */
type ElementOf<S extends string> = S extends `${infer Tag}.${string}`
  ? ElementOf<Tag>
  : S extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[S]
    : SVGElement;

type Query = Record<string, string | number | boolean | null | undefined>;
type Tone = "main" | "good" | "warn" | "bad" | "info" | "plain";

/** What a form holds, under the names that the admin API has for it. Null stands for not set. */
type Values = Record<string, any>;

/** A piece of a form, which may stand for any number of values. */
interface Field {
  element: HTMLElement;
  read(): Values;
}

/** A form may leave a field out by giving null or false in its place. */
type Fields = (Field | null | false)[];

/** Maps a heading to what an item shows beneath it. A heading that ends with # is a figure's. */
type Columns<T> = Record<string, ((item: T) => Child) | false>;

type Page = import("./core/page.js").Page;

/** The admin API's answers, as far as the console reads them. `/api/v1/openapi.json` has them whole. */
declare namespace Api {
  type Role = "admin" | "read-only" | "approver" | "metrics";
  type Session = { token: string; name: string; role: Role; team: string | null; expires: string };
  type List<T> = { items: T[]; next: string | null };
  type Dialect = { binding: string; version: string };
  type Interface = Dialect & { url: string };
  type Skill = { id: string; name?: string; description?: string; tags?: string[] };
  /** As an MCP server wrote it, so a field may be of any type. */
  type Offer = Partial<Record<"name" | "description" | "uri" | "uriTemplate", unknown>>;
  type Evidence = Partial<Interface> & { kind: string; result: string; time: string; detail?: string };
  type Replica = { url: string; weight: number; up: boolean; openTasks?: number };
  type Difference = { area: string; pointer: string; before: unknown; after: unknown };

  interface Contract {
    name: string;
    kind: "a2a" | "mcp";
    team: string | null;
    sharedWith: string[];
    gatewayUrl: string;
    title: string;
    description: string;
    cardUrl: string;
    cardHash: string | null;
    fetchedAt: string | null;
    generation: string | null;
    signature: { status: string; form: string | null; kid: string | null; uncovered: string[] };
    interfaces: Interface[];
    selected: Interface | null;
    replicas: Replica[];
    timeout: string;
    auth: { schemes: string[]; configured: string | null };
    extensions: { uri: string; required: boolean }[];
    capabilities: { streaming: string; push: string; listTasks: string };
    skills: Skill[];
    extendedSkills: string[];
    protocolVersion?: string;
    transport?: string;
    tools?: Offer[];
    prompts?: Offer[];
    resources?: Offer[];
    resourceTemplates?: Offer[];
    tier: string | null;
    tierReasons: string[];
    nextStep: string | null;
    evidence: Evidence[];
    repairs?: Record<string, number>;
    pendingChange: { cardHash: string; fetchedAt: string; reason: string; changes: Difference[] } | null;
    declared: boolean;
    disabled: boolean;
    captureUntil?: string | null;
    warnings: string[];
  }

  type Finding = Record<"rule" | "level" | "pointer" | "section" | "message" | "fix", string>;
  type CardVersion = { hash: string; fetchedAt: string; text: string };
  type OpenTask = { id: string; caller: string; state: string; updated: string; replica?: string };

  interface Check extends Record<"id" | "area" | "level" | "section" | "result" | "detail", string> {
    interface: number | null;
    fix?: string;
    request?: string;
    answer?: string;
  }

  interface Report {
    time: string;
    prompted: boolean;
    interfaces: Interface[];
    summary: { passed: number; failed: number; skipped: number };
    checks: Check[];
  }

  type RuleMatch = { name: string; action: string };

  interface Receipt {
    id: string;
    time: string;
    durationMs: number;
    root?: string;
    parent?: string;
    team?: string;
    callerTeam?: string;
    caller: string | null;
    onBehalfOf?: string;
    agent: string;
    cardHash: string | null;
    operation: string | null;
    tool?: string;
    delivery: string;
    inbound: Dialect | null;
    upstream: Dialect | null;
    replica?: string;
    extensions: string[];
    losses: string[];
    taskId: string | null;
    upstreamTaskId?: string;
    contextId: string | null;
    state: string | null;
    artifacts: { id: string; sha256: string; bytes: number }[];
    error: { name: string; upstream: string | null; inbound: string | null } | null;
    traceId: string | null;
    detail?: string;
    rules?: RuleMatch[];
    approver?: string;
    violations?: string[];
    repairs?: string[];
    open?: boolean;
  }

  type CapturedSide = { dialect: string; request: string | null; responses: string[] };

  interface Captured {
    expires: string;
    truncated: boolean;
    command: string | null;
    inbound: CapturedSide;
    upstream: CapturedSide | null;
  }

  type Counts = { calls: number; errors: number; v03: number };
  type Interval = Counts & { start: string; p50Ms: number | null; p95Ms: number | null };
  type Party = Counts & { name: string; lastV03: string | null };
  type Traffic = { total: Interval; series: Interval[]; callers: Party[]; agents: Party[] };

  interface Approval {
    id: string;
    agent: string;
    caller: string;
    onBehalfOf: string | null;
    operation: string;
    tool: string | null;
    rules: { name: string; message: string | null }[];
    created: string;
    expires: string;
    receiptId: string;
    /** JSON text. */
    request?: string;
  }

  interface Rule extends RuleMatch {
    on: string;
    when?: string;
    detect?: string[];
    pattern?: string;
    guard?: string;
    timeout?: string;
    message?: string;
    expires?: string;
  }

  type Rules = { rules: Rule[]; declared: boolean; temporary: string[] };

  interface Trial {
    outcome: "allow" | "deny" | "approve";
    rules: RuleMatch[];
    message: string | null;
    failures: string[];
    text: string;
    /** These two are JSON text. */
    data: string;
    arguments: string;
  }

  interface Rights {
    agents: string[] | null;
    minTier: string;
    disclose: string;
    rate: number | null;
    concurrency: number | null;
    forAgent?: string;
    requireDelegation?: boolean;
    tools?: string[];
    quota?: string;
  }

  type Holder = { name: string; created: string; team: string | null; expires: string | null };
  type Key = Holder & { rights: Rights; lastUsed: string | null; quotaUsed?: number };
  type Operator = Holder & { role: Role };
  type Team = { name: string; created: string };

  interface Change extends Record<"time" | "operator" | "action" | "subject", string> {
    detail: string | null;
    team?: string;
    fields?: { name: string; from: unknown; to: unknown }[];
  }

  interface Policy {
    minTier: string;
    bindings: string[];
    versions: string[];
    requireSignature: boolean;
    maxHops: number;
    maxCalls: number | null;
  }

  /** `data` and `metadata` are JSON text, so that their numbers stay as they were written. */
  type Part = Partial<
    Record<"text" | "data" | "raw" | "url" | "filename" | "mediaType" | "metadata", string>
  >;
  type Message = { parts?: Part[]; metadata?: string; taskId?: string; contextId?: string };
  type Artifact = { artifactId: string; name?: string; parts?: Part[] };
  type Status = { state?: string; message?: Message };
  type TaskIds = { taskId?: string; contextId?: string };

  interface Event {
    task?: { id: string; contextId?: string; status?: Status; artifacts?: Artifact[] };
    message?: Message;
    statusUpdate?: TaskIds & { status?: Status };
    artifactUpdate?: TaskIds & { artifact?: Artifact; append?: boolean };
  }

  /** A line of the answer to an operator's message. `event` and `wire` are JSON text. */
  interface Line {
    receipt?: string | null;
    error?: { code?: string; message: string };
    event?: string;
    wire?: string;
    message?: Message;
  }
}
