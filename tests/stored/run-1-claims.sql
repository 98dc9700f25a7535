-- A run store of format version 1, with simulated claims and labels.
BEGIN TRANSACTION;
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
INSERT INTO "calls" VALUES(1,'sample 0','{"text": "Prof. Example wrote it. It is long.", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0}');
INSERT INTO "calls" VALUES(1,'sample 1','{"text": "Prof. Example wrote it. It is long.", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0}');
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
INSERT INTO "examples" VALUES(1,'q0','{"input": "Q"}','53dff53991cd2c8291cb',1);
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
INSERT INTO "items" VALUES(1,0,'"Prof."',1.0,'{}');
INSERT INTO "items" VALUES(1,1,'"Example wrote it."',1.0,'{}');
INSERT INTO "items" VALUES(1,2,'"It is long."',1.0,'{}');
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
INSERT INTO "labels" VALUES(1,1,'rater',1.0);
INSERT INTO "labels" VALUES(1,2,'rater',0.0);
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('process','{"kind": "claims", "generator": {"model": {"provider": "function", "name": "simulated"}, "prompt": {"user": "{input}"}, "sampling": {}}, "scorer": {"name": "overlap", "looks_ahead": false}, "budget": 2, "looks_ahead": false, "address": null, "judged_by": null, "rule": {"select": "filter", "distinct": false, "require": "all"}}');
INSERT INTO "meta" VALUES('judged_later','false');
INSERT INTO "meta" VALUES('salt','"d5e8fe59e29ac37d"');
COMMIT;
PRAGMA application_id = 1667720558;
PRAGMA user_version = 1;
