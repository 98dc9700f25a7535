-- A run store of format version 1, with simulated answers and labels.
BEGIN TRANSACTION;
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
INSERT INTO "calls" VALUES(1,'sample 0','{"text": "0", "logprob": -0.40714612477384093, "tokens": 1, "ended": "stop", "first_tokens": {" no": -1.0, "Yes": -0.40714612477384093}, "prompt_tokens": 7}');
INSERT INTO "calls" VALUES(1,'sample 1','{"text": "0", "logprob": -0.17526745109979158, "tokens": 1, "ended": "stop", "first_tokens": {" no": -1.0, "Yes": -0.17526745109979158}, "prompt_tokens": 7}');
INSERT INTO "calls" VALUES(2,'sample 0','{"text": "worse", "logprob": -1.0685671627750817, "tokens": 1, "ended": "stop", "first_tokens": {" no": -1.0, "Yes": -1.0685671627750817}, "prompt_tokens": 7}');
INSERT INTO "calls" VALUES(2,'sample 1','{"text": "1", "logprob": -0.12570243069855902, "tokens": 1, "ended": "stop", "first_tokens": {" no": -1.0, "Yes": -0.12570243069855902}, "prompt_tokens": 7}');
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
INSERT INTO "examples" VALUES(1,'q0','{"input": "Say 0", "reference": "0"}','787577deac9924195b6b',1);
INSERT INTO "examples" VALUES(2,'q1','{"input": "Say 1", "reference": "1"}','252953374e2f5a9d3a4a',1);
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
INSERT INTO "items" VALUES(1,0,'"0"',-4.07146124773840933919e-01,'{"tokens": 1, "ended": "stop", "failed": false, "logprob": -0.40714612477384093, "mean_logprob": -0.40714612477384093}');
INSERT INTO "items" VALUES(1,1,'"0"',-1.75267451099791582436e-01,'{"tokens": 1, "ended": "stop", "failed": false, "logprob": -0.17526745109979158, "mean_logprob": -0.17526745109979158}');
INSERT INTO "items" VALUES(2,0,'"worse"',-1.06856716277508168033e+00,'{"tokens": 1, "ended": "stop", "failed": false, "logprob": -1.0685671627750817, "mean_logprob": -1.0685671627750817}');
INSERT INTO "items" VALUES(2,1,'"1"',-1.25702430698559020072e-01,'{"tokens": 1, "ended": "stop", "failed": false, "logprob": -0.12570243069855902, "mean_logprob": -0.12570243069855902}');
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
INSERT INTO "labels" VALUES(1,0,'judge: normalised match with a reference',1.0);
INSERT INTO "labels" VALUES(2,0,'judge: normalised match with a reference',0.0);
INSERT INTO "labels" VALUES(2,1,'judge: normalised match with a reference',1.0);
INSERT INTO "labels" VALUES(1,0,'ana',0.25);
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('process','{"kind": "answers", "generator": {"model": {"provider": "openai", "name": "fake"}, "prompt": {"user": "{input}"}, "sampling": {"seed": 1}}, "scorer": {"name": "likelihood", "looks_ahead": false}, "budget": 2, "looks_ahead": false, "address": "http://127.0.0.1:43719/v1", "judged_by": "normalised match with a reference", "rule": {"select": "prefix", "distinct": false, "require": "any"}}');
INSERT INTO "meta" VALUES('judged_later','false');
COMMIT;
PRAGMA application_id = 1667720558;
PRAGMA user_version = 1;
