BEGIN TRANSACTION;
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
CREATE TABLE full_runs (process TEXT, number INTEGER, run TEXT, text TEXT,
    PRIMARY KEY (process, number));
INSERT INTO "full_runs" VALUES('5a0f817e10e2',1,'{"votes": [0, 0], "scores": [-3.25, 1], "costs": [0.01, 1.0], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('5a0f817e10e2',2,'{"votes": [0, 0], "scores": [-4.25, 1], "costs": [0.01, 1.0], "level": null, "same": false}',NULL);
INSERT INTO "full_runs" VALUES('5a0f817e10e2',3,'{"votes": [0, 1], "scores": [-5.25, 1], "costs": [0.01, 1.0], "level": null, "same": false}',NULL);
CREATE TABLE history (
    number INTEGER PRIMARY KEY, rater TEXT NOT NULL, example INTEGER, step INTEGER, label REAL,
    time REAL, undone INTEGER NOT NULL DEFAULT 0, item TEXT);
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('calibrates itself','{"kind": "answers", "generator": {"stages": [{"name": "small", "samples": 1, "model": {"provider": "openai", "name": "small"}, "sampling": {}}, {"name": "large", "samples": 1, "model": {"provider": "openai", "name": "large"}, "sampling": {}}], "prompt": {"user": "{input}"}}, "scorer": {"stages": [{"name": "likelihood", "looks_ahead": false}, {"name": "agreement", "looks_ahead": false}]}, "answer": {"kind": "json", "fields": ["category"]}, "budget": 2, "looks_ahead": false, "own_lengths": false, "address": ["http://127.0.0.1:41251/v1", "http://127.0.0.1:41251/v1"], "judged_by": null, "rule": {"select": "cascade", "require": "same"}, "prices": [{"input": 0.0, "output": 0.0, "call": 0.01}, {"input": 0.0, "output": 0.0, "call": 1.0}], "currency": "USD"}');
CREATE TABLE processes (process TEXT, part TEXT, value TEXT NOT NULL, PRIMARY KEY (process, part));
INSERT INTO "processes" VALUES('5a0f817e10e2','figures','{"name": "large", "currency": "USD", "stages": ["small", "large"], "promise": null, "why": "The first threshold takes 49 full runs.", "examples": 3, "gamma": 0.8, "before": [0, 0], "totals": null, "alarms": [], "history": []}');
INSERT INTO "processes" VALUES('5a0f817e10e2','totals','{"requests": 3, "in_full": 3, "unanswered": 0, "calls": 6, "cost": 3.0300000000000002, "full_calls": 3, "full_cost": 3.0, "tested": 0, "same": 0, "alarms": 0, "reached": {"large": 3, "small": 3}, "time": 1799073296.434067}');
INSERT INTO "processes" VALUES('5a0f817e10e2','served_by','{}');
INSERT INTO "processes" VALUES('5a0f817e10e2','forgotten','0');
INSERT INTO "processes" VALUES('5a0f817e10e2','policy','null');
CREATE TABLE table_parts (number INTEGER PRIMARY KEY, parquet BLOB NOT NULL);
CREATE INDEX history_of_item ON history (example, step);
CREATE INDEX history_of_rater ON history (rater);
CREATE INDEX history_put_off ON history (rater) WHERE label IS NULL;
COMMIT;
PRAGMA application_id = 1667720558;
PRAGMA user_version = 2;
