-- A run store of format version 1, with a simulated model as scorer and judge.
BEGIN TRANSACTION;
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
INSERT INTO "calls" VALUES(1,'sample 0','{"text": "0", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}');
INSERT INTO "calls" VALUES(1,'sample 1','{"text": "0", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}');
INSERT INTO "calls" VALUES(1,'ask 05a934bdf8498a8dc15f','[{"text": "85%", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
INSERT INTO "calls" VALUES(1,'ask 35ad63e9e889fcb35840','[{"text": "Yes.", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
INSERT INTO "calls" VALUES(2,'sample 0','{"text": "worse", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}');
INSERT INTO "calls" VALUES(2,'sample 1','{"text": "1", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}');
INSERT INTO "calls" VALUES(3,'sample 0','{"text": "worse", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}');
INSERT INTO "calls" VALUES(3,'sample 1','{"text": "2", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}');
INSERT INTO "calls" VALUES(2,'ask 07414a86bfa139ca7022','[{"text": "no idea", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
INSERT INTO "calls" VALUES(3,'ask c4930563f0632611b66a','[{"text": "85%", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
INSERT INTO "calls" VALUES(2,'ask eaad768c4d0793fa000e','[{"text": "85%", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
INSERT INTO "calls" VALUES(3,'ask d9bb557bd27e335cfc2a','[{"text": "no idea", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
INSERT INTO "calls" VALUES(2,'ask b6c93783e2082fa7cdf1','[{"text": "No", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
INSERT INTO "calls" VALUES(3,'ask 35962878c95ed7852ce7','[{"text": "No", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
INSERT INTO "calls" VALUES(2,'ask f4d27ea458e56dbadf63','[{"text": "Yes.", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
INSERT INTO "calls" VALUES(3,'ask 348a464041a4fa624872','[{"text": "Yes.", "logprob": null, "tokens": 1, "ended": "stop", "first_tokens": null, "prompt_tokens": 7}]');
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
INSERT INTO "examples" VALUES(1,'q0','{"input": "Say 0", "reference": "0"}','787577deac9924195b6b',1);
INSERT INTO "examples" VALUES(2,'q1','{"input": "Say 1", "reference": "1"}','252953374e2f5a9d3a4a',1);
INSERT INTO "examples" VALUES(3,'q2','{"input": "Say 2", "reference": "2"}','31023d439799501efe8e',1);
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
INSERT INTO "items" VALUES(1,0,'"0"',0.85,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(1,1,'"0"',0.85,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(2,0,'"worse"',0.0,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(2,1,'"1"',0.85,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(3,0,'"worse"',0.85,'{"tokens": 1, "ended": "stop", "failed": false}');
INSERT INTO "items" VALUES(3,1,'"2"',0.0,'{"tokens": 1, "ended": "stop", "failed": false}');
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
INSERT INTO "labels" VALUES(1,0,'judge: the model fake (prompt 0216f768)',1.0);
INSERT INTO "labels" VALUES(2,0,'judge: the model fake (prompt 0216f768)',0.0);
INSERT INTO "labels" VALUES(2,1,'judge: the model fake (prompt 0216f768)',1.0);
INSERT INTO "labels" VALUES(3,0,'judge: the model fake (prompt 0216f768)',0.0);
INSERT INTO "labels" VALUES(3,1,'judge: the model fake (prompt 0216f768)',1.0);
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('process','{"kind": "answers", "generator": {"model": {"provider": "openai", "name": "fake"}, "prompt": {"user": "{input}"}, "sampling": {"seed": 1}}, "scorer": {"name": "stated-confidence", "looks_ahead": false}, "budget": 2, "looks_ahead": false, "address": "http://127.0.0.1:39149/v1", "judged_by": "the model fake (prompt 0216f768)", "rule": {"select": "prefix", "distinct": false, "require": "any"}}');
INSERT INTO "meta" VALUES('judged_later','false');
COMMIT;
PRAGMA application_id = 1667720558;
PRAGMA user_version = 1;
