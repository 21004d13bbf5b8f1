-- Curate a partitioned Parquet lake into a small training set.
-- Run `daml -f examples/lake.sql`. It writes to lake/ and curated/ in the current folder.

CREATE MACRO noise(i, salt) AS hash(i, salt) % 10000 / 10000;
CREATE TABLE trips AS
SELECT i AS trip, ['north', 'south', 'west'][1 + i % 3] AS region, 2023 + i % 2 AS year,
    round(50 * noise(i, 1), 1) AS distance, round(24 * noise(i, 2)) AS hour,
    distance / 50 + (hour BETWEEN 16 AND 19)::INT / 2 + noise(i, 3) > 1.2 AS late
FROM range(6600) t(i);

CREATE TABLE train AS SELECT distance, hour, late FROM trips WHERE trip < 100;
CREATE TABLE val AS SELECT distance, hour, late FROM trips WHERE trip BETWEEN 100 AND 599;

-- The later files have their columns in another order, and one more of them.
COPY (FROM trips WHERE trip >= 600 AND year = 2023)
TO 'lake' (FORMAT parquet, PARTITION_BY (region, year), OVERWRITE_OR_IGNORE);
COPY (SELECT late, 'van' AS vehicle, * EXCLUDE late FROM trips WHERE trip >= 600 AND year = 2024)
TO 'lake' (FORMAT parquet, PARTITION_BY (region, year), OVERWRITE_OR_IGNORE);

CALL daml_create_model('late', train := train, validation := val, label := 'late');

COPY (FROM acquire('lake/**/*.parquet', 'late', 200, source := 'region', key := 'trip'))
TO 'curated' (FORMAT parquet, PARTITION_BY region, OVERWRITE_OR_IGNORE);

SELECT region, year, count(*) AS trips, count(*) FILTER (daml_acquired) AS acquired
FROM daml_trace('lake/**/*.parquet')
GROUP BY ALL ORDER BY ALL;
