-- Format 2. `{now}` is replaced by the time of the migration, in milliseconds since 1970.

-- Retention of tasks goes by `stored`, the gateway's time when it wrote the row. Format 1 has only
-- the agents' timestamps, so its rows count from the migration. A default rewrites no row.
ALTER TABLE holdings ADD COLUMN stored INTEGER NOT NULL DEFAULT {now};
DROP INDEX holdings_by_age;
CREATE INDEX holdings_by_stored ON holdings (stored, number) WHERE tasks > 0;

-- Tasks that the gateway names. `task` is the digest of `agent` and `id`, as in `watches`.
-- `sealed` can be large, so it comes last: SQLite then reads the other columns without it.
CREATE TABLE named_tasks (task BLOB PRIMARY KEY, stored INTEGER, agent BLOB, id BLOB, sealed BLOB);
CREATE INDEX named_tasks_by_stored ON named_tasks (stored, task);

-- For an operator's list of an agent's tasks, whoever their callers are.
CREATE INDEX holdings_by_state ON holdings (state, newest, number, oldest) WHERE listed > 0;
