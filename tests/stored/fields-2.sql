BEGIN TRANSACTION;
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
INSERT INTO "calls" VALUES(1,'small: sample 0','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -3.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(1,'large: sample 1','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -3.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(2,'small: sample 0','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -4.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(2,'large: sample 1','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -4.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(3,'small: sample 0','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -5.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(3,'large: sample 1','{"text": "{\"reason\": \"why\", \"category\": \"b\"}", "logprob": -5.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(4,'small: sample 0','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -3.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(4,'large: sample 1','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -3.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(5,'small: sample 0','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -4.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(5,'large: sample 1','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -4.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(6,'small: sample 0','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -5.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(6,'large: sample 1','{"text": "{\"reason\": \"why\", \"category\": \"b\"}", "logprob": -5.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(7,'small: sample 0','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -3.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(7,'large: sample 1','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -3.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(8,'small: sample 0','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -4.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(8,'large: sample 1','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -4.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(9,'small: sample 0','{"text": "{\"reason\": \"why\", \"category\": \"a\"}", "logprob": -5.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
INSERT INTO "calls" VALUES(9,'large: sample 1','{"text": "{\"reason\": \"why\", \"category\": \"b\"}", "logprob": -5.25, "tokens": 5, "ended": "stop", "first_tokens": null, "prompt_tokens": 0, "reasoning": "", "reasoning_tokens": 0, "tool_calls": [], "model": null, "shares_tokens": false}');
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
INSERT INTO "examples" VALUES(1,'787577deac','{"input": "Say 0"}','787577deac9924195b6b',1);
INSERT INTO "examples" VALUES(2,'252953374e','{"input": "Say 1"}','252953374e2f5a9d3a4a',1);
INSERT INTO "examples" VALUES(3,'31023d4397','{"input": "Say 2"}','31023d439799501efe8e',1);
INSERT INTO "examples" VALUES(4,'ca0f6602a1','{"input": "Say 3"}','ca0f6602a16e6840b9c0',1);
INSERT INTO "examples" VALUES(5,'b3a1dc9e18','{"input": "Say 4"}','b3a1dc9e184905cc9303',1);
INSERT INTO "examples" VALUES(6,'d0a554f49c','{"input": "Say 5"}','d0a554f49c4dcd4e61a6',1);
INSERT INTO "examples" VALUES(7,'796ece6006','{"input": "Say 6"}','796ece6006433fe76a85',1);
INSERT INTO "examples" VALUES(8,'aa57acb14c','{"input": "Say 7"}','aa57acb14c9b2b8cc142',1);
INSERT INTO "examples" VALUES(9,'00a81f7bc1','{"input": "Say 8"}','00a81f7bc1d3d18aae6e',1);
CREATE TABLE history (
    number INTEGER PRIMARY KEY, rater TEXT NOT NULL, example INTEGER, step INTEGER, label REAL,
    time REAL, undone INTEGER NOT NULL DEFAULT 0, item TEXT);
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
INSERT INTO "items" VALUES(1,0,'"{\"reason\": \"why\", \"category\": \"a\"}"',-3.25,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "logprob": -3.25, "mean_logprob": -0.65, "stage": "small", "cost": 0.01}');
INSERT INTO "items" VALUES(1,1,'"{\"reason\": \"why\", \"category\": \"a\"}"',1.0,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "stage": "large", "cost": 1.0}');
INSERT INTO "items" VALUES(2,0,'"{\"reason\": \"why\", \"category\": \"a\"}"',-4.25,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "logprob": -4.25, "mean_logprob": -0.85, "stage": "small", "cost": 0.01}');
INSERT INTO "items" VALUES(2,1,'"{\"reason\": \"why\", \"category\": \"a\"}"',1.0,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "stage": "large", "cost": 1.0}');
INSERT INTO "items" VALUES(3,0,'"{\"reason\": \"why\", \"category\": \"a\"}"',-5.25,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "logprob": -5.25, "mean_logprob": -1.05, "stage": "small", "cost": 0.01}');
INSERT INTO "items" VALUES(3,1,'"{\"reason\": \"why\", \"category\": \"b\"}"',1.0,'{"answer": "{\"category\": \"b\"}", "tokens": 5, "ended": "stop", "failed": false, "stage": "large", "cost": 1.0}');
INSERT INTO "items" VALUES(4,0,'"{\"reason\": \"why\", \"category\": \"a\"}"',-3.25,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "logprob": -3.25, "mean_logprob": -0.65, "stage": "small", "cost": 0.01}');
INSERT INTO "items" VALUES(4,1,'"{\"reason\": \"why\", \"category\": \"a\"}"',1.0,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "stage": "large", "cost": 1.0}');
INSERT INTO "items" VALUES(5,0,'"{\"reason\": \"why\", \"category\": \"a\"}"',-4.25,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "logprob": -4.25, "mean_logprob": -0.85, "stage": "small", "cost": 0.01}');
INSERT INTO "items" VALUES(5,1,'"{\"reason\": \"why\", \"category\": \"a\"}"',1.0,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "stage": "large", "cost": 1.0}');
INSERT INTO "items" VALUES(6,0,'"{\"reason\": \"why\", \"category\": \"a\"}"',-5.25,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "logprob": -5.25, "mean_logprob": -1.05, "stage": "small", "cost": 0.01}');
INSERT INTO "items" VALUES(6,1,'"{\"reason\": \"why\", \"category\": \"b\"}"',1.0,'{"answer": "{\"category\": \"b\"}", "tokens": 5, "ended": "stop", "failed": false, "stage": "large", "cost": 1.0}');
INSERT INTO "items" VALUES(7,0,'"{\"reason\": \"why\", \"category\": \"a\"}"',-3.25,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "logprob": -3.25, "mean_logprob": -0.65, "stage": "small", "cost": 0.01}');
INSERT INTO "items" VALUES(7,1,'"{\"reason\": \"why\", \"category\": \"a\"}"',1.0,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "stage": "large", "cost": 1.0}');
INSERT INTO "items" VALUES(8,0,'"{\"reason\": \"why\", \"category\": \"a\"}"',-4.25,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "logprob": -4.25, "mean_logprob": -0.85, "stage": "small", "cost": 0.01}');
INSERT INTO "items" VALUES(8,1,'"{\"reason\": \"why\", \"category\": \"a\"}"',1.0,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "stage": "large", "cost": 1.0}');
INSERT INTO "items" VALUES(9,0,'"{\"reason\": \"why\", \"category\": \"a\"}"',-5.25,'{"answer": "{\"category\": \"a\"}", "tokens": 5, "ended": "stop", "failed": false, "logprob": -5.25, "mean_logprob": -1.05, "stage": "small", "cost": 0.01}');
INSERT INTO "items" VALUES(9,1,'"{\"reason\": \"why\", \"category\": \"b\"}"',1.0,'{"answer": "{\"category\": \"b\"}", "tokens": 5, "ended": "stop", "failed": false, "stage": "large", "cost": 1.0}');
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('process','{"kind": "answers", "generator": {"stages": [{"name": "small", "samples": 1, "model": {"provider": "openai", "name": "small"}, "sampling": {}}, {"name": "large", "samples": 1, "model": {"provider": "openai", "name": "large"}, "sampling": {}}], "prompt": {"user": "{input}"}}, "scorer": {"stages": [{"name": "likelihood", "looks_ahead": false}, {"name": "agreement", "looks_ahead": false}]}, "answer": {"kind": "json", "fields": ["category"]}, "budget": 2, "looks_ahead": false, "own_lengths": false, "address": ["http://127.0.0.1:41251/v1", "http://127.0.0.1:41251/v1"], "judged_by": null, "rule": {"select": "cascade", "require": "same"}, "prices": [{"input": 0.0, "output": 0.0, "call": 0.01}, {"input": 0.0, "output": 0.0, "call": 1.0}], "currency": "USD"}');
INSERT INTO "meta" VALUES('judged_later','false');
INSERT INTO "meta" VALUES('salt','"2995b531df08e12d"');
CREATE TABLE table_parts (number INTEGER PRIMARY KEY, parquet BLOB NOT NULL);
CREATE INDEX history_of_item ON history (example, step);
CREATE INDEX history_of_rater ON history (rater);
CREATE INDEX history_put_off ON history (rater) WHERE label IS NULL;
COMMIT;
PRAGMA application_id = 1667720558;
PRAGMA user_version = 2;
