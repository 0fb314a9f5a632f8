-- Format 2 of the outbox. An event is stored once, and each webhook's notification points to it.
-- `caller` is a digest, and `bytes` is what the event counts for against the bounds.
CREATE TABLE events (
    number INTEGER PRIMARY KEY, task BLOB, caller BLOB, bytes INTEGER, sealed BLOB
);
CREATE INDEX events_by_task ON events (task);

-- `event` is 0 in a notification that holds its own body, as all of format 1 do.
-- A summary is such a one too. It is outside the bounds, because a webhook has at most one.
ALTER TABLE notifications ADD COLUMN event INTEGER NOT NULL DEFAULT 0;
ALTER TABLE notifications ADD COLUMN summary INTEGER NOT NULL DEFAULT 0;
CREATE INDEX notifications_by_event ON notifications (event);
CREATE INDEX notifications_summaries ON notifications (task, config) WHERE summary = 1;

-- The bytes of the events that wait: for each webhook, and by the digest of a task or a caller.
ALTER TABLE push_configs ADD COLUMN backlog INTEGER NOT NULL DEFAULT 0;
CREATE TABLE backlogs (owner BLOB PRIMARY KEY, bytes INTEGER);
