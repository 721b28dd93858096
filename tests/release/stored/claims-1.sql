-- A claims database as schema version 1 wrote it. Every later release has to open it.
PRAGMA application_id = 1128548688;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE claims (
        owner TEXT PRIMARY KEY,
        agent TEXT,                 -- Who made the claim, and may release it when its owner is gone.
        request TEXT NOT NULL,
        created REAL NOT NULL,      -- Seconds since 1970, as is expires.
        ttl REAL,
        expires REAL,
        pid INTEGER,
        pid_started REAL,           -- Seconds since boot.
        pid_namespace TEXT,
        boot_id TEXT,
        spec_dir TEXT,              -- Where the claim's own CDI spec is,
        spec_dir_on_host INTEGER    -- and whether that path is below the host's root.
    ) WITHOUT ROWID;
INSERT INTO "claims" VALUES('job-1','agent','hygon.com/dcu:2',1.79818925103927683829e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE holds (
        owner TEXT NOT NULL REFERENCES claims,
        device TEXT NOT NULL,       -- Its id.
        uuid TEXT NOT NULL,         -- Empty if unknown.
        slot INTEGER NOT NULL,      -- From 0; a device has as many as its kind has replicas.
        parent TEXT,
        name TEXT NOT NULL,         -- When it was claimed.
        PRIMARY KEY (device, uuid, slot)
    ) WITHOUT ROWID;
INSERT INTO "holds" VALUES('job-1','0000:46:00.0','6e51c0ffee000046',0,NULL,'hygon.com/dcu=0');
INSERT INTO "holds" VALUES('job-1','0000:47:00.0','6e51c0ffee000047',0,NULL,'hygon.com/dcu=1');
COMMIT;
