-- The state tables. Rows are appended or deleted, never updated, so concurrent calls do not conflict.
-- There are no primary keys: their indexes make writing assignments some twenty times slower.

CREATE SCHEMA ${daml};

CREATE TABLE ${daml}.format AS SELECT 1 AS version;

CREATE SEQUENCE ${daml}.model_ids;
CREATE SEQUENCE ${daml}.run_ids;
CREATE SEQUENCE ${daml}.clustering_ids;

CREATE TABLE ${daml}.models (
    model_id BIGINT,
    name VARCHAR,
    version INTEGER,
    estimator VARCHAR,
    task VARCHAR,
    label VARCHAR,
    metric VARCHAR,
    score DOUBLE,
    features VARCHAR[],
    train_rows BIGINT,
    validation_rows BIGINT,
    created_at TIMESTAMPTZ
);

-- Data only: JSON, arrays, and rows as Arrow streams.
CREATE TABLE ${daml}.model_data (
    model_id BIGINT,
    settings VARCHAR,
    encoding VARCHAR,
    weights BLOB,
    train BLOB,
    validation BLOB,
    checksum VARCHAR
);

CREATE TABLE ${daml}.runs (
    run_id BIGINT,
    started_at TIMESTAMPTZ,
    function VARCHAR,
    method VARCHAR,
    k BIGINT,
    acquired BIGINT,
    clustering_id BIGINT,
    metric VARCHAR,
    score_before DOUBLE,
    score_after DOUBLE,
    score_random DOUBLE,
    stop_reason VARCHAR,
    seconds DOUBLE,
    model VARCHAR,
    model_version INTEGER,
    estimator VARCHAR,
    task VARCHAR,
    label VARCHAR,
    pool_rows HUGEINT,
    unlabelled_rows HUGEINT,
    scan VARCHAR,
    resumed_from BIGINT,
    options JSON
);

-- What `resume` needs beside the samples.
CREATE TABLE ${daml}.checkpoints (run_id BIGINT, checkpoint VARCHAR);

CREATE TABLE ${daml}.rounds (run_id BIGINT, round INTEGER, score DOUBLE, accepted BOOLEAN, rows BIGINT);

CREATE TABLE ${daml}.clusterings (clustering_id BIGINT, clusterer VARCHAR, recipe VARCHAR, pool_fingerprint VARCHAR);

CREATE TABLE ${daml}.clusters (clustering_id BIGINT, cluster INTEGER, rows BIGINT, source VARCHAR);

CREATE TABLE ${daml}.assignments (clustering_id BIGINT, row_key BIGINT, cluster INTEGER);

CREATE TABLE ${daml}.samples (run_id BIGINT, round INTEGER, cluster INTEGER, row_key BIGINT, accepted BOOLEAN);

CREATE TABLE ${daml}.scores (
    run_id BIGINT,
    round INTEGER,
    cluster INTEGER,
    reward DOUBLE,
    exploitation DOUBLE,
    exploration DOUBLE,
    score DOUBLE
);

CREATE TABLE ${daml}.lambdas (run_id BIGINT, round INTEGER, cluster INTEGER, forgetting_factor DOUBLE);

-- The rows of each coreset: their `daml_weight` and `daml_rows`.
CREATE TABLE ${daml}.weights (run_id BIGINT, row_key BIGINT, weight DOUBLE, rows DOUBLE);

-- A histogram of each feature and the label, in the pool and in the result.
CREATE TABLE ${daml}.profiles (
    run_id BIGINT,
    column_name VARCHAR,
    position INTEGER,
    bin VARCHAR,
    pool_share DOUBLE,
    acquired_share DOUBLE
);
