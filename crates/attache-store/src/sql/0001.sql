-- Times are milliseconds since 1970.
CREATE TABLE attache (version INTEGER);
INSERT INTO attache VALUES (0);

-- One row: the last number given to each kind of thing, and both ends of the chain.
CREATE TABLE head (
    blocks INTEGER, receipts INTEGER, chain BLOB, pruned INTEGER, pruned_chain BLOB,
    holdings INTEGER, serial INTEGER
);
INSERT INTO head (blocks, receipts, pruned, holdings, serial) VALUES (0, 0, 0, 0, 0);

-- `applied` is the last segment of the gateway's log that is in the database.
CREATE TABLE gateways (id INTEGER PRIMARY KEY, applied INTEGER, seen INTEGER, leased_until INTEGER);

-- A deleted document keeps its row, so that other gateways learn of it.
CREATE TABLE documents (
    kind INTEGER, name BLOB, revision INTEGER, present INTEGER, body BLOB, PRIMARY KEY (kind, name)
);
CREATE INDEX documents_by_revision ON documents (revision);
CREATE TABLE cards (
    number INTEGER PRIMARY KEY, agent BLOB, hash BLOB, body BLOB, UNIQUE (agent, hash)
);
CREATE TABLE changes (number INTEGER PRIMARY KEY, body BLOB);

-- `earlier` counts the receipts before a block. `previous` and `chain` are the hashes at its ends.
CREATE TABLE blocks (
    number INTEGER PRIMARY KEY, earlier INTEGER, oldest INTEGER, newest INTEGER,
    previous BLOB, chain BLOB, lines BLOB
);
CREATE INDEX blocks_by_time ON blocks (newest, oldest, number);
CREATE TABLE checkpoints (block INTEGER PRIMARY KEY, line BLOB);
CREATE TABLE open_receipts (
    id BLOB PRIMARY KEY, gateway INTEGER, block INTEGER, earlier INTEGER, body BLOB
);
CREATE INDEX open_receipts_in_order ON open_receipts (earlier, id);
CREATE INDEX open_receipts_by_gateway ON open_receipts (gateway);

-- `listed` counts the tasks that lists show, and `tasks` the gone ones too.
CREATE TABLE holdings (
    number INTEGER PRIMARY KEY, holder BLOB, state INTEGER, tasks INTEGER, listed INTEGER,
    oldest INTEGER, newest INTEGER, body BLOB
);
CREATE INDEX holdings_by_holder ON holdings (holder, newest, number, oldest, state, listed)
    WHERE listed > 0;
CREATE INDEX holdings_by_age ON holdings (oldest, number) WHERE tasks > 0;
CREATE TABLE sends (number INTEGER PRIMARY KEY, newest INTEGER, body BLOB);
CREATE INDEX sends_by_time ON sends (newest, number);

-- `task` and `config` are digests, because an id may be longer than an index allows.
CREATE TABLE push_configs (
    task BLOB, config BLOB, stored INTEGER, id BLOB, sealed BLOB, PRIMARY KEY (task, config)
);
CREATE TABLE watches (
    task BLOB PRIMARY KEY, holder INTEGER, since INTEGER, agent BLOB, id BLOB, sealed BLOB
);
CREATE TABLE notifications (
    number INTEGER PRIMARY KEY, task BLOB, config BLOB, queued INTEGER, sealed BLOB
);
CREATE INDEX notifications_by_config ON notifications (task, config, number);

-- Calls counted by the minute, the hour and the day. `step` is the length of the time from `start`.
CREATE TABLE tallies (
    step INTEGER, subject INTEGER, start INTEGER, name BLOB,
    calls INTEGER, errors INTEGER, old INTEGER, last_old INTEGER,
    PRIMARY KEY (step, subject, start, name)
);
