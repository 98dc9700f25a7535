BEGIN TRANSACTION;
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
INSERT INTO "examples" VALUES(1,'a','{}','',1);
INSERT INTO "examples" VALUES(2,'b','{}','',1);
INSERT INTO "examples" VALUES(3,'c','{}','',1);
INSERT INTO "examples" VALUES(4,'d','{}','',1);
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
INSERT INTO "items" VALUES(1,0,'"Paris"',1.0,'{"input": "France?", "reference": "Paris", "score": "1"}');
INSERT INTO "items" VALUES(2,0,'"Rome"',2.0,'{"input": "Italy?", "reference": "Milan", "score": "2"}');
INSERT INTO "items" VALUES(3,0,'"Seville"',3.0,'{"input": "Spain?", "reference": "Madrid", "score": "3"}');
INSERT INTO "items" VALUES(4,0,'"Lima"',4.0,'{"input": "Peru?", "reference": "Lima", "score": "4"}');
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
INSERT INTO "labels" VALUES(4,0,'judge: given',0.0);
INSERT INTO "labels" VALUES(1,0,'Ana',0.0);
INSERT INTO "labels" VALUES(2,0,'Ana',0.0);
INSERT INTO "labels" VALUES(1,0,'ana',1.0);
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('table','"fec49bec3ab1ea6ec93f"');
COMMIT;
PRAGMA application_id = 1667720558;
PRAGMA user_version = 1;
