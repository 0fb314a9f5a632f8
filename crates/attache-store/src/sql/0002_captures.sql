-- What was said in the calls of agents that have capture on, encrypted.
CREATE TABLE captures (receipt BLOB PRIMARY KEY, agent BLOB, time INTEGER, body BLOB);
CREATE INDEX captures_by_agent ON captures (agent, time);
