-- What format 2 adds on PostgreSQL: the tables that calls write without the write lock, and the
-- functions that write them. Columns named `task`, `context`, `holder` and `caller_digest` are
-- digests, because an id may be longer than an index allows. `holder` is that of agent and caller.

-- Receipts that are stored but not yet in the hash chain. `frames` is in the journal's encoding, and
-- `format` is the oldest format whose gateways can read it.
CREATE TABLE inbox (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gateway BIGINT, format BIGINT, frames BYTEA
);
-- A row lives for under a second, which is not worth compressing it.
ALTER TABLE inbox ALTER COLUMN frames SET STORAGE EXTERNAL;

CREATE TABLE tasks (
    task BYTEA PRIMARY KEY, holder BYTEA, context BYTEA, updated BIGINT, stored BIGINT, gone BIGINT,
    state BYTEA, agent BYTEA, id BYTEA, caller BYTEA, context_id BYTEA
);
CREATE INDEX tasks_by_holder ON tasks (holder, updated) WHERE gone = 0;
CREATE INDEX tasks_by_context ON tasks (context);
CREATE INDEX tasks_by_stored ON tasks (stored);
-- Most tasks are first stored when they have ended, and those cost this index nothing.
CREATE INDEX tasks_open ON tasks (agent, updated) WHERE gone = 0 AND state IN (
    'TASK_STATE_UNSPECIFIED', 'TASK_STATE_SUBMITTED', 'TASK_STATE_WORKING', 'TASK_STATE_INPUT_REQUIRED',
    'TASK_STATE_AUTH_REQUIRED'
);

-- An agent can give a context several owners, but of callers who claim a new one only the first wins.
CREATE TABLE contexts (context BYTEA, holder BYTEA, is_claim BOOLEAN, PRIMARY KEY (context, holder));
CREATE UNIQUE INDEX contexts_claimed ON contexts (context) WHERE is_claim;

-- A send is under way at `gateway` until `settled` is set, with its task's id or a sealed outcome.
-- The free space in each page lets that update leave the indexes alone.
CREATE TABLE recent_sends (
    key BYTEA PRIMARY KEY, reserved BIGINT, gateway BIGINT, ticket BIGINT,
    settled BIGINT, task_id BYTEA, sealed BYTEA
) WITH (fillfactor = 70);
CREATE INDEX recent_sends_by_time ON recent_sends (reserved);

-- `full_at` is when the caller's bucket will be full again, in nanoseconds since 1970.
CREATE TABLE rates (caller_digest BYTEA PRIMARY KEY, full_at BIGINT);

CREATE FUNCTION attache_now() RETURNS BIGINT LANGUAGE sql
    AS 'SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)';

-- Each function below is one round trip and one transaction, so a gateway that freezes holds no
-- lock. Each may run twice for one request. `schema.rs` fills in the settings that they share.

CREATE FUNCTION attache_heartbeat(_gateway BIGINT) RETURNS BIGINT {function} AS $$
BEGIN
    INSERT INTO gateways (id, applied, seen, leased_until) VALUES (_gateway, 0, attache_now(), 0)
        ON CONFLICT (id) DO UPDATE SET seen = excluded.seen;
    RETURN (SELECT version FROM attache);
END $$;

-- A task keeps its first caller, who also gets the contexts that come with the task. Rows are
-- written in the order of their keys, so that two gateways cannot deadlock.
CREATE FUNCTION attache_save_tasks(
    _task BYTEA[], _holder BYTEA[], _context BYTEA[], _updated BIGINT[], _stored BIGINT[], _gone BIGINT[],
    _state BYTEA[], _agent BYTEA[], _id BYTEA[], _caller BYTEA[], _context_id BYTEA[],
    _owned BYTEA[], _owner BYTEA[], _owner_of_task BYTEA[]
) RETURNS VOID {function} AS $$
BEGIN
    IF cardinality(_task) > 0 THEN
        INSERT INTO tasks (task, holder, context, updated, stored, gone, state, agent, id, caller, context_id)
            SELECT * FROM unnest(_task, _holder, _context, _updated, _stored, _gone, _state, _agent, _id,
                _caller, _context_id) ORDER BY 1
            ON CONFLICT (task) DO UPDATE SET context = excluded.context, updated = excluded.updated,
                stored = excluded.stored, gone = excluded.gone, state = excluded.state,
                context_id = excluded.context_id;
    END IF;
    IF cardinality(_owned) > 0 THEN
        INSERT INTO contexts (context, holder)
            SELECT new.context, COALESCE((SELECT holder FROM tasks WHERE task = new.task), new.holder)
            FROM unnest(_owned, _owner, _owner_of_task) AS new (context, holder, task) ORDER BY 1, 2
            ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- Stores one segment of a gateway's log, unless it is there already. Its first arguments are those
-- of `attache_save_tasks`. A send that ends with neither a task nor an outcome is given up.
CREATE FUNCTION attache_append(
    _task BYTEA[], _holder BYTEA[], _context BYTEA[], _updated BIGINT[], _stored BIGINT[], _gone BIGINT[],
    _state BYTEA[], _agent BYTEA[], _id BYTEA[], _caller BYTEA[], _context_id BYTEA[],
    _owned BYTEA[], _owner BYTEA[], _owner_of_task BYTEA[],
    _send BYTEA[], _ticket BIGINT[], _task_id BYTEA[], _sealed BYTEA[],
    _gateway BIGINT, _segment BIGINT, _format BIGINT, _frames BYTEA
) RETURNS VOID {function} AS $$
DECLARE
    _now BIGINT := attache_now();
BEGIN
    INSERT INTO gateways (id, applied, seen, leased_until) VALUES (_gateway, _segment, _now, 0)
        ON CONFLICT (id) DO UPDATE SET applied = _segment, seen = _now WHERE gateways.applied < _segment;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF _frames <> '' THEN
        INSERT INTO inbox (gateway, format, frames) VALUES (_gateway, _format, _frames);
    END IF;
    PERFORM attache_save_tasks(_task, _holder, _context, _updated, _stored, _gone, _state, _agent, _id,
        _caller, _context_id, _owned, _owner, _owner_of_task);
    FOR i IN 1 .. cardinality(_send) LOOP
        IF _task_id[i] = '' AND _sealed[i] = '' THEN
            DELETE FROM recent_sends
                WHERE key = _send[i] AND gateway = _gateway AND ticket = _ticket[i] AND settled IS NULL;
        ELSE
            UPDATE recent_sends SET settled = _now, task_id = _task_id[i], sealed = _sealed[i]
                WHERE key = _send[i] AND gateway = _gateway;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION attache_tasks(_task BYTEA[]) RETURNS SETOF tasks {function} AS $$
BEGIN
    RETURN QUERY SELECT * FROM tasks WHERE task = ANY (_task);
END $$;

-- Gives the places, from 1, of the claims whose caller is now among the context's owners.
CREATE FUNCTION attache_claim(_context BYTEA[], _holder BYTEA[]) RETURNS SETOF BIGINT {function} AS $$
BEGIN
    INSERT INTO contexts (context, holder, is_claim)
        SELECT new.context, new.holder, TRUE FROM unnest(_context, _holder) AS new (context, holder)
        WHERE (SELECT 1 FROM contexts WHERE context = new.context LIMIT 1) IS NULL ORDER BY 1, 2
        ON CONFLICT DO NOTHING;
    RETURN QUERY SELECT place FROM unnest(_context, _holder) WITH ORDINALITY AS new (context, holder, place)
        WHERE (SELECT TRUE FROM contexts WHERE context = new.context AND holder = new.holder);
END $$;

-- Gives a row for each send that this gateway has not got. `heard` is how many milliseconds ago the
-- gateway that has it was last heard from, and null if that one has stopped.
CREATE FUNCTION attache_reserve(_gateway BIGINT, _key BYTEA[], _ticket BIGINT[], _window BIGINT[])
RETURNS TABLE (place BIGINT, task_id BYTEA, sealed BYTEA, heard BIGINT) {function} AS $$
DECLARE
    _now BIGINT := attache_now();
    _made BIGINT;
    _first recent_sends;
BEGIN
    INSERT INTO recent_sends (key, reserved, gateway, ticket)
        SELECT new.key, _now, _gateway, new.ticket FROM unnest(_key, _ticket) AS new (key, ticket) ORDER BY 1
        ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS _made = ROW_COUNT;
    IF _made = cardinality(_key) THEN
        RETURN;
    END IF;
    FOR i IN 1 .. cardinality(_key) LOOP
        -- A gateway asks for one key once at a time, so an open row of its own is one that it gave up.
        UPDATE recent_sends SET reserved = _now, gateway = _gateway, ticket = _ticket[i],
                settled = NULL, task_id = NULL, sealed = NULL
            WHERE key = _key[i] AND (settled IS NULL AND gateway = _gateway OR _now - _window[i] >
                COALESCE(settled, (SELECT seen FROM gateways WHERE id = gateway), reserved));
        CONTINUE WHEN FOUND;
        SELECT * INTO _first FROM recent_sends WHERE key = _key[i];
        -- A row that has just been given up counts as under way, so that the gateway asks again.
        heard := CASE WHEN FOUND THEN _now - (SELECT seen FROM gateways WHERE id = _first.gateway) ELSE 0 END;
        place := i;
        task_id := _first.task_id;
        sealed := _first.sealed;
        RETURN NEXT;
    END LOOP;
END $$;

-- Takes up to `_wanted` calls from each bucket, which refills by one every `_cost` nanoseconds and
-- holds a minute's worth. `wait` is the time until it has one more.
CREATE FUNCTION attache_take(_caller BYTEA[], _cost BIGINT[], _wanted BIGINT[])
RETURNS TABLE (place BIGINT, granted BIGINT, wait BIGINT) {function} AS $$
DECLARE
    _now BIGINT := attache_now() * 1000000;
    _limit BIGINT := _now + 60000000000;
    _full BIGINT;
BEGIN
    FOR place IN SELECT n FROM unnest(_caller) WITH ORDINALITY AS asked (caller, n) ORDER BY caller LOOP
        INSERT INTO rates (caller_digest, full_at) VALUES (_caller[place], _now)
            ON CONFLICT (caller_digest) DO UPDATE SET full_at = GREATEST(rates.full_at, _now)
            RETURNING full_at INTO _full;
        granted := GREATEST(0, LEAST(_wanted[place], (_limit - _full) / _cost[place]));
        _full := _full + granted * _cost[place];
        wait := GREATEST(0, _full + _cost[place] - _limit);
        UPDATE rates SET full_at = _full WHERE caller_digest = _caller[place];
        RETURN NEXT;
    END LOOP;
END $$;

-- Renews a gateway's leases, takes the free ones, and gives all that it has. The lock, which is
-- "leases" in ASCII, keeps two gateways from each taking the other for lapsed.
CREATE FUNCTION attache_lease(_gateway BIGINT, _millis BIGINT) RETURNS SETOF watches {function} AS $$
DECLARE
    _now BIGINT;
BEGIN
    PERFORM pg_advisory_xact_lock(119182682449267);
    _now := attache_now();
    UPDATE gateways SET leased_until = _now + _millis WHERE id = _gateway;
    UPDATE watches SET holder = _gateway WHERE task IN (
        SELECT task FROM watches WHERE holder NOT IN (SELECT id FROM gateways WHERE leased_until > _now)
        FOR UPDATE SKIP LOCKED);
    RETURN QUERY SELECT * FROM watches WHERE holder = _gateway;
END $$;
