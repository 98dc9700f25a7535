BEGIN TRANSACTION;
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
CREATE TABLE full_runs (process TEXT, number INTEGER, run TEXT, text TEXT,
    PRIMARY KEY (process, number));
INSERT INTO "full_runs" VALUES('d2b02dc3776f',1,'{"votes": [0, 0, 0], "scores": [1, 2, 3], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',2,'{"votes": [0, 1, 1, 1], "scores": [1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',3,'{"votes": [0, -1, 0], "scores": [1, 0.0, 2], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',4,'{"votes": [0, 0, 2, -1], "scores": [1, 2, 1, 0.0], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',5,'{"votes": [0, 0, 0], "scores": [1, 2, 3], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',6,'{"votes": [0, 1, 2, 0], "scores": [1, 1, 1, 2], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',7,'{"votes": [0, 0, 0], "scores": [1, 2, 3], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',8,'{"votes": [0, 0, 2, 0], "scores": [1, 2, 1, 3], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',9,'{"votes": [0, 1, 2, 3, 2], "scores": [1, 1, 1, 1, 2], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',10,'{"votes": [0, 1, 1, 0, -1], "scores": [1, 1, 2, 2, 0.0], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',11,'{"votes": [0, 1, -1, 3, 3], "scores": [1, 1, 0.0, 1, 2], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',12,'{"votes": [0, -1, 0], "scores": [1, 0.0, 2], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',13,'{"votes": [0, 1, 1, 3, 0], "scores": [1, 1, 2, 1, 2], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',14,'{"votes": [-1, 1, 1], "scores": [0.0, 1, 2], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',15,'{"votes": [0, 0, 2, 0], "scores": [1, 2, 1, 3], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',16,'{"votes": [0, 1, 1, 3, 1], "scores": [1, 1, 2, 1, 3], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',17,'{"votes": [0, 1, 2, 2, 4], "scores": [1, 1, 1, 2, 1], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',18,'{"votes": [-1, 1, -1, 3, 1], "scores": [0.0, 1, 0.0, 1, 2], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',19,'{"votes": [0, 1, 2, 1, 1], "scores": [1, 1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',20,'{"votes": [0, 1, 0, 0], "scores": [1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',21,'{"votes": [0, 0, 0], "scores": [1, 2, 3], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',22,'{"votes": [0, 0, 0], "scores": [1, 2, 3], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',23,'{"votes": [0, 1, 2, 0], "scores": [1, 1, 1, 2], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',24,'{"votes": [0, 1, 0, -1], "scores": [1, 1, 2, 0.0], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',25,'{"votes": [0, 0, 0], "scores": [1, 2, 3], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',26,'{"votes": [0, 1, 0, 0], "scores": [1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',27,'{"votes": [0, 1, 2, -1, 1], "scores": [1, 1, 1, 0.0, 2], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',28,'{"votes": [0, 0, 0], "scores": [1, 2, 3], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',29,'{"votes": [0, 1, -1, -1, 1], "scores": [1, 1, 0.0, 0.0, 2], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',30,'{"votes": [0, 0, 2, 0], "scores": [1, 2, 1, 3], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',31,'{"votes": [0, -1, 2, 0], "scores": [1, 0.0, 1, 2], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',32,'{"votes": [0, -1, 0], "scores": [1, 0.0, 2], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',33,'{"votes": [-1, -1, 2, 3, 3], "scores": [0.0, 0.0, 1, 1, 2], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',34,'{"votes": [0, 0, 2, 3], "scores": [1, 2, 1, 1], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',35,'{"votes": [0, 1, 1, 1], "scores": [1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',36,'{"votes": [0, 0, 2, 3], "scores": [1, 2, 1, 1], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',37,'{"votes": [0, 1, -1, 1, 4], "scores": [1, 1, 0.0, 2, 1], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',38,'{"votes": [0, 1, 2, 3, 0], "scores": [1, 1, 1, 1, 2], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',39,'{"votes": [-1, 1, 1], "scores": [0.0, 1, 2], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',40,'{"votes": [0, 0, 0], "scores": [1, 2, 3], "costs": [0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',41,'{"votes": [0, 0, 2, 3], "scores": [1, 2, 1, 1], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',42,'{"votes": [0, 1, 2, 2, 4], "scores": [1, 1, 1, 2, 1], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',43,'{"votes": [-1, 1, 2, 2, 2], "scores": [0.0, 1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',44,'{"votes": [0, 1, 0, 0], "scores": [1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',45,'{"votes": [-1, 1, 2, 2, 2], "scores": [0.0, 1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',46,'{"votes": [0, 1, 1, 0, 4], "scores": [1, 1, 2, 2, 1], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',47,'{"votes": [0, 1, 1, 3, 1], "scores": [1, 1, 2, 1, 3], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',48,'{"votes": [-1, -1, 2, 3, 4], "scores": [0.0, 0.0, 1, 1, 1], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',49,'{"votes": [0, 0, 2, -1], "scores": [1, 2, 1, 0.0], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('d2b02dc3776f',50,'{"votes": [0, 1, -1, 1, 0], "scores": [1, 1, 0.0, 2, 2], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": 0.7013655484698874, "same": true}',NULL);
INSERT INTO "full_runs" VALUES('b8f2747c99aa',1,'{"votes": [0, 1, 2, 1, 1], "scores": [1, 1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('b8f2747c99aa',2,'{"votes": [0, 1, 2, 2, 2], "scores": [1, 1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('b8f2747c99aa',3,'{"votes": [0, 1, 1, 1], "scores": [1, 1, 2, 3], "costs": [0.01, 0.01, 0.01, 0.01], "level": null, "same": false}',NULL);
CREATE TABLE history (
    number INTEGER PRIMARY KEY, rater TEXT NOT NULL, example INTEGER, step INTEGER, label REAL,
    time REAL, undone INTEGER NOT NULL DEFAULT 0, item TEXT);
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('calibrates itself','{"kind": "answers", "generator": {"model": {"provider": "openai", "name": "fake"}, "sampling": {}, "prompt": {"user": "{input}", "passthrough": true}}, "scorer": {"name": "agreement", "looks_ahead": false}, "answer": {"kind": "text"}, "budget": 5, "looks_ahead": false, "own_lengths": false, "address": "http://127.0.0.1:46223/v1", "judged_by": null, "rule": {"select": "vote", "require": "same"}, "prices": [{"input": 0.0, "output": 0.0, "call": 0.01}], "currency": "USD"}');
CREATE TABLE processes (process TEXT, part TEXT, value TEXT NOT NULL, PRIMARY KEY (process, part));
INSERT INTO "processes" VALUES('d2b02dc3776f','figures','{"name": "fake", "currency": "USD", "stages": [], "promise": "With 95% confidence, the answer returned is the full run''s for at least 70.1% of new examples. On average over calibration sets, calibrating this way makes that at least 80%. The full run is the vote of all 5 items, and may itself be wrong. Accuracy falls below the full run''s by at most the share of the other cases. Answers are compared as text.", "why": "", "examples": 49, "gamma": 0.8, "before": [0, 0], "totals": null, "alarms": [], "history": [{"requests": 10, "in_full": 10, "unanswered": 0, "calls": 38, "cost": 0.38, "full_calls": 50, "full_cost": 0.49999999999999994, "tested": 0, "same": 0, "alarms": 0, "time": 1798906221.3125255, "agreement": null, "tested_lately": 0}, {"requests": 20, "in_full": 20, "unanswered": 0, "calls": 82, "cost": 0.8200000000000003, "full_calls": 100, "full_cost": 1.0000000000000002, "tested": 0, "same": 0, "alarms": 0, "time": 1798906221.3588586, "agreement": null, "tested_lately": 0}, {"requests": 30, "in_full": 30, "unanswered": 0, "calls": 120, "cost": 1.2000000000000006, "full_calls": 150, "full_cost": 1.5000000000000007, "tested": 0, "same": 0, "alarms": 0, "time": 1798906221.400959, "agreement": null, "tested_lately": 0}, {"requests": 40, "in_full": 40, "unanswered": 0, "calls": 160, "cost": 1.600000000000001, "full_calls": 200, "full_cost": 2.000000000000001, "tested": 0, "same": 0, "alarms": 0, "time": 1798906221.4439676, "agreement": null, "tested_lately": 0}, {"requests": 50, "in_full": 49, "unanswered": 0, "calls": 207, "cost": 2.070000000000001, "full_calls": 250, "full_cost": 2.499999999999999, "tested": 0, "same": 0, "alarms": 0, "time": 1798906221.4952445, "agreement": null, "tested_lately": 0}, {"requests": 60, "in_full": 49, "unanswered": 0, "calls": 242, "cost": 2.42, "full_calls": 300, "full_cost": 2.9999999999999973, "tested": 0, "same": 0, "alarms": 0, "time": 1798906221.5327582, "agreement": null, "tested_lately": 0}, {"requests": 70, "in_full": 49, "unanswered": 0, "calls": 255, "cost": 2.5499999999999985, "full_calls": 350, "full_cost": 3.4999999999999956, "tested": 0, "same": 0, "alarms": 0, "time": 1798906221.5562606, "agreement": null, "tested_lately": 0}, {"requests": 80, "in_full": 50, "unanswered": 0, "calls": 280, "cost": 2.7999999999999976, "full_calls": 400, "full_cost": 3.999999999999994, "tested": 1, "same": 1, "alarms": 0, "time": 1798906221.5930629, "agreement": 1.0, "tested_lately": 1}, {"requests": 90, "in_full": 50, "unanswered": 0, "calls": 296, "cost": 2.959999999999996, "full_calls": 450, "full_cost": 4.499999999999992, "tested": 1, "same": 1, "alarms": 0, "time": 1798906221.618554, "agreement": 1.0, "tested_lately": 1}]}');
INSERT INTO "processes" VALUES('d2b02dc3776f','totals','{"requests": 90, "in_full": 50, "unanswered": 0, "calls": 296, "cost": 2.959999999999996, "full_calls": 450, "full_cost": 4.499999999999992, "tested": 1, "same": 1, "alarms": 0, "reached": {}, "time": 1798906221.618554}');
INSERT INTO "processes" VALUES('d2b02dc3776f','served_by','{"model": "fake-1"}');
INSERT INTO "processes" VALUES('d2b02dc3776f','forgotten','0');
INSERT INTO "processes" VALUES('d2b02dc3776f','policy','{"format": "confgen-policy", "version": 2, "promise": "With 95% confidence, the answer returned is the full run''s for at least 70.1% of new examples. On average over calibration sets, calibrating this way makes that at least 80%. The full run is the vote of all 5 items, and may itself be wrong. Accuracy falls below the full run''s by at most the share of the other cases. Answers are compared as text.", "threshold": 0.7500000199889513, "gamma": 0.8, "n": 49, "level": 0.7013655484698874, "confidence": null, "max_abstain": null, "among_answered": false, "budget": 5, "shortest": 5, "rule": {"select": "vote", "accumulate": "lead", "exhausted": "keep", "budget": 5, "require": "same", "monotone": "enforce", "floor": 0.0}, "columns": {"score": "score", "label": "admissible", "id": "id", "cost": "cost"}, "cutoffs": [{"threshold": 0.7500000199889513, "n": 49, "level": 0.7013655484698874, "ceiling": 1.0, "ceiling_interval": [0.9274807363357226, 1.0], "abstention_rate": 0.0, "binary": true}], "answer": {"kind": "text"}, "process": {"kind": "answers", "generator": {"model": {"provider": "openai", "name": "fake"}, "sampling": {}, "prompt": {"user": "{input}", "passthrough": true}}, "scorer": {"name": "agreement", "looks_ahead": false}, "answer": {"kind": "text"}, "budget": 5, "looks_ahead": false, "own_lengths": false, "address": "http://127.0.0.1:46223/v1", "judged_by": null, "rule": {"select": "vote", "require": "same"}, "prices": [{"input": 0.0, "output": 0.0, "call": 0.01}], "currency": "USD", "served_by": {"model": "fake-1"}}}');
INSERT INTO "processes" VALUES('b8f2747c99aa','figures','{"name": "fake, temperature 0.5", "currency": "USD", "stages": [], "promise": null, "why": "The first threshold takes 49 full runs.", "examples": 3, "gamma": 0.8, "before": [0, 0], "totals": null, "alarms": [], "history": []}');
INSERT INTO "processes" VALUES('b8f2747c99aa','totals','{"requests": 3, "in_full": 3, "unanswered": 0, "calls": 14, "cost": 0.14, "full_calls": 15, "full_cost": 0.15000000000000002, "tested": 0, "same": 0, "alarms": 0, "reached": {}, "time": 1798906221.6343174}');
INSERT INTO "processes" VALUES('b8f2747c99aa','served_by','{"model": "fake-1"}');
INSERT INTO "processes" VALUES('b8f2747c99aa','forgotten','0');
INSERT INTO "processes" VALUES('b8f2747c99aa','policy','null');
CREATE TABLE table_parts (number INTEGER PRIMARY KEY, parquet BLOB NOT NULL);
CREATE INDEX history_of_item ON history (example, step);
CREATE INDEX history_of_rater ON history (rater);
CREATE INDEX history_put_off ON history (rater) WHERE label IS NULL;
COMMIT;
PRAGMA application_id = 1667720558;
PRAGMA user_version = 2;
