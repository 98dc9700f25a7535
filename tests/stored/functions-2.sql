BEGIN TRANSACTION;
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
INSERT INTO "calls" VALUES(1,'model: sample 0','{"text": "0", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(1,'model: sample 1','{"text": "0", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(1,'score de8587494d27cf2bd349','2.0');
INSERT INTO "calls" VALUES(1,'score b370daeab82131d35ee1','4.0');
INSERT INTO "calls" VALUES(1,'follow-up c159f7e7a17d9bc5eba2','[{"text": "Yes", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}]');
INSERT INTO "calls" VALUES(2,'model: sample 0','{"text": "1", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(2,'model: sample 1','{"text": "1", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(2,'score 5dda4054faf1071626b8','2.0');
INSERT INTO "calls" VALUES(2,'score 3d6b9758064699552ad8','4.0');
INSERT INTO "calls" VALUES(2,'follow-up 109b540b109fc2f3fb8f','[{"text": "Yes", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}]');
INSERT INTO "calls" VALUES(3,'model: sample 0','{"text": "2", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(3,'model: sample 1','{"text": "2", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(3,'score b44ce5355d76972444c1','2.0');
INSERT INTO "calls" VALUES(3,'score 66977c72ada0382d27d7','4.0');
INSERT INTO "calls" VALUES(3,'follow-up aa51fd45d5c58260d5e9','[{"text": "Yes", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}]');
INSERT INTO "calls" VALUES(4,'model: sample 0','{"text": "3", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(4,'model: sample 1','{"text": "3", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(4,'score 9e973826cc160e7a9f6c','2.0');
INSERT INTO "calls" VALUES(4,'score f2ef493c0157aaa6b051','4.0');
INSERT INTO "calls" VALUES(4,'follow-up 2a721e2db822477f02af','[{"text": "Yes", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}]');
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
INSERT INTO "examples" VALUES(1,'q0','{"input": "Say 0", "reference": "0"}','787577deac9924195b6b',1);
INSERT INTO "examples" VALUES(2,'q1','{"input": "Say 1", "reference": "1"}','252953374e2f5a9d3a4a',1);
INSERT INTO "examples" VALUES(3,'q2','{"input": "Say 2", "reference": "2"}','31023d439799501efe8e',1);
INSERT INTO "examples" VALUES(4,'q3','{"input": "Say 3", "reference": "3"}','ca0f6602a16e6840b9c0',1);
CREATE TABLE history (
    number INTEGER PRIMARY KEY, rater TEXT NOT NULL, example INTEGER, step INTEGER, label REAL,
    time REAL, undone INTEGER NOT NULL DEFAULT 0, item TEXT);
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
INSERT INTO "items" VALUES(1,0,'"0"',2.0,'{"answer": "0", "tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(1,1,'"0"',4.0,'{"answer": "0", "tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(2,0,'"1"',2.0,'{"answer": "1", "tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(2,1,'"1"',4.0,'{"answer": "1", "tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(3,0,'"2"',2.0,'{"answer": "2", "tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(3,1,'"2"',4.0,'{"answer": "2", "tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(4,0,'"3"',2.0,'{"answer": "3", "tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(4,1,'"3"',4.0,'{"answer": "3", "tokens": 1, "ended": "stop", "failed": false}');
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
INSERT INTO "labels" VALUES(1,0,'judge: the model model (prompt 0216f768)',1.0);
INSERT INTO "labels" VALUES(2,0,'judge: the model model (prompt 0216f768)',1.0);
INSERT INTO "labels" VALUES(3,0,'judge: the model model (prompt 0216f768)',1.0);
INSERT INTO "labels" VALUES(4,0,'judge: the model model (prompt 0216f768)',1.0);
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('process','{"kind": "answers", "generator": {"model": {"provider": "function", "name": "model", "bound": "585b86c7"}, "sampling": {}, "prompt": {"user": "{input}"}}, "scorer": {"name": "<lambda>", "code": "0a72a9fd", "looks_ahead": false}, "answer": {"kind": "text"}, "budget": 2, "looks_ahead": false, "own_lengths": false, "address": null, "judged_by": "the model model (prompt 0216f768)", "rule": {}}');
INSERT INTO "meta" VALUES('judged_later','false');
INSERT INTO "meta" VALUES('salt','"4f74fee363826838"');
CREATE TABLE table_parts (number INTEGER PRIMARY KEY, parquet BLOB NOT NULL);
CREATE INDEX history_of_item ON history (example, step);
CREATE INDEX history_of_rater ON history (rater);
CREATE INDEX history_put_off ON history (rater) WHERE label IS NULL;
COMMIT;
PRAGMA application_id = 1667720558;
PRAGMA user_version = 2;
