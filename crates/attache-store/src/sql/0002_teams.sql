-- Operators' sessions, by the hash of their token. Signing out deletes the row.
CREATE TABLE sessions (token BLOB PRIMARY KEY, expires INTEGER, body BLOB);

-- When each key last made a call.
CREATE TABLE key_uses (name BLOB PRIMARY KEY, used INTEGER);
