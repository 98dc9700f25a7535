-- A run store of format version 1, with simulated answers that 0.1.0 misread.
BEGIN TRANSACTION;
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
INSERT INTO "calls" VALUES(1,'sample 0','{"text": "\\frac{1}{8}", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0}');
INSERT INTO "calls" VALUES(1,'sample 1','{"text": "-\\frac{1}{8}", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0}');
INSERT INTO "calls" VALUES(2,'sample 0','{"text": "\\frac{1}{8}", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0}');
INSERT INTO "calls" VALUES(2,'sample 1','{"text": "-\\frac{1}{8}", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0}');
INSERT INTO "calls" VALUES(3,'sample 0','{"text": "\\frac{1}{8}", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0}');
INSERT INTO "calls" VALUES(3,'sample 1','{"text": "-\\frac{1}{8}", "logprob": null, "tokens": 0, "ended": "stop", "first_tokens": null, "prompt_tokens": 0}');
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
INSERT INTO "examples" VALUES(1,'q0','{"input": "Q0", "reference": "-\\frac{1}{8}"}','629f3a10c00dc373a31a',1);
INSERT INTO "examples" VALUES(2,'q1','{"input": "Q1", "reference": "-\\frac{1}{8}"}','061d011b8ebd552d5b58',1);
INSERT INTO "examples" VALUES(3,'q2','{"input": "Q2", "reference": "-\\frac{1}{8}"}','b66efca902d4f96190b4',1);
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
INSERT INTO "items" VALUES(1,0,'"\\frac{1}{8}"',1.0,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(1,1,'"-\\frac{1}{8}"',2.0,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(2,0,'"\\frac{1}{8}"',1.0,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(2,1,'"-\\frac{1}{8}"',2.0,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(3,0,'"\\frac{1}{8}"',1.0,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(3,1,'"-\\frac{1}{8}"',2.0,'{"tokens": 1, "ended": "stop", "failed": false}');
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
INSERT INTO "labels" VALUES(1,0,'judge: numeric equality with a reference, to a relative 0',1.0);
INSERT INTO "labels" VALUES(1,1,'judge: numeric equality with a reference, to a relative 0',1.0);
INSERT INTO "labels" VALUES(2,0,'judge: numeric equality with a reference, to a relative 0',1.0);
INSERT INTO "labels" VALUES(2,1,'judge: numeric equality with a reference, to a relative 0',1.0);
INSERT INTO "labels" VALUES(3,0,'judge: numeric equality with a reference, to a relative 0',1.0);
INSERT INTO "labels" VALUES(3,1,'judge: numeric equality with a reference, to a relative 0',1.0);
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('process','{"kind": "answers", "generator": {"model": {"provider": "function", "name": "simulated"}, "prompt": {"user": "{input}"}, "sampling": {}}, "scorer": {"name": "agreement", "looks_ahead": false}, "budget": 2, "looks_ahead": false, "address": null, "judged_by": "numeric equality with a reference, to a relative 0", "rule": {"select": "prefix", "distinct": false, "require": "any"}}');
INSERT INTO "meta" VALUES('judged_later','false');
INSERT INTO "meta" VALUES('salt','"bf651a98db32976b"');
COMMIT;
PRAGMA application_id = 1667720558;
PRAGMA user_version = 1;
