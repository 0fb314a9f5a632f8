-- Requests that wait for approval. `task` is the key of the row in `named_tasks`, and any change of
-- that row removes this one. `receipt` is the id of the call's receipt, which sorts by time.
CREATE TABLE approvals (
    task BLOB PRIMARY KEY, id BLOB, agent BLOB, caller BLOB, receipt BLOB, expires INTEGER,
    bytes INTEGER, summary BLOB, request BLOB
);
CREATE INDEX approvals_by_id ON approvals (id);
CREATE INDEX approvals_by_caller ON approvals (caller, bytes);
CREATE INDEX approvals_by_receipt ON approvals (receipt);
CREATE INDEX approvals_by_expiry ON approvals (expires);

-- How much of its quota a caller has used in the hour, day or month that ends at `ends`.
CREATE TABLE quotas (caller BLOB, period BLOB, ends INTEGER, used INTEGER, PRIMARY KEY (caller, period));

-- The claims of JWTs that began chains, for the rules of later calls in them.
CREATE TABLE claims (digest BLOB PRIMARY KEY, stored INTEGER, sealed BLOB);
CREATE INDEX claims_by_stored ON claims (stored);
