-- The sends and tool calls that have a parent. `id` and `parent` are ids of receipts.
-- `canceled_by` is empty until a task above the call is canceled. `cancel_due` is then when a gateway
-- should next try to cancel the call's task, and 0 again once there is nothing left to do.
CREATE TABLE delegations (
    id BLOB PRIMARY KEY, parent BLOB, agent BLOB, parent_agent BLOB, stored INTEGER,
    cancel_due INTEGER, cancel_tries INTEGER, canceled_by BLOB, sealed BLOB
);
CREATE INDEX delegations_by_parent ON delegations (parent);
CREATE INDEX delegations_by_parent_agent ON delegations (parent_agent);
CREATE INDEX delegations_by_stored ON delegations (stored);
CREATE INDEX delegations_to_cancel ON delegations (cancel_due) WHERE cancel_due > 0;

-- How many sends and tool calls a chain has had, while the policy limits that.
CREATE TABLE chain_calls (root BLOB PRIMARY KEY, calls INTEGER, stored INTEGER);
CREATE INDEX chain_calls_by_stored ON chain_calls (stored);
