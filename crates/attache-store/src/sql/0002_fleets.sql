-- Where each task and context of an agent with replicas, or with a session header, is. `place` is a
-- digest of the agent, the kind and the id.
CREATE TABLE placements (place BLOB PRIMARY KEY, stored INTEGER, replica BLOB, session BLOB);
CREATE INDEX placements_by_stored ON placements (stored);

-- What sinks are told beside receipts and changes. It shares its numbers with `changes`.
CREATE TABLE notices (number INTEGER PRIMARY KEY, time INTEGER, kind BLOB, body BLOB);
CREATE INDEX notices_by_time ON notices (time);

-- How far a sink has got in one `source`. `seen` is when a gateway last had the sink in its settings.
CREATE TABLE sink_cursors (
    sink BLOB, source INTEGER, delivered INTEGER, holder INTEGER, leased_until INTEGER, seen INTEGER,
    PRIMARY KEY (sink, source)
);
