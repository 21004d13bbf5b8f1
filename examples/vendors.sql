-- Find the bad vendor among ten, then buy from the others.
-- Run `daml -f examples/vendors.sql`. It writes CSV files to vendors/ in the current folder.

CREATE MACRO noise(i, salt) AS hash(i, salt) % 10000 / 10000;
CREATE TABLE homes AS
SELECT i, round(40 + 160 * noise(i, 1)) AS area, round(30 * noise(i, 2), 1) AS distance,
    round(area * (4000 - 80 * distance) + 60000 * noise(i, 3)) AS price
FROM range(5600) t(i);

CREATE TABLE train AS SELECT * EXCLUDE i FROM homes WHERE i < 100;
CREATE TABLE val AS SELECT * EXCLUDE i FROM homes WHERE i BETWEEN 100 AND 599;

-- Vendor 7 gives distances in miles, and the others in kilometres.
COPY (
    SELECT i % 10 AS vendor, area, if(vendor = 7, round(distance / 1.609, 1), distance) AS distance, price
    FROM homes WHERE i >= 600
) TO 'vendors' (FORMAT csv, PARTITION_BY vendor, OVERWRITE_OR_IGNORE);

CALL daml_create_model('price', train := train, validation := val, label := 'price');

CREATE TABLE worth AS FROM daml_value('vendors/', 'price', source := 'vendor');

CREATE TABLE bought AS FROM acquire(
    (FROM 'vendors/*/*.csv' WHERE vendor::VARCHAR IN (SELECT source FROM worth WHERE value > 2 * value_se)),
    'price', 200, source := 'vendor'
);

SELECT source AS vendor, round(value) AS value, round(value_se) AS value_se, coalesce(acquired, 0) AS bought
FROM worth LEFT JOIN daml.cluster_yield USING (source)
ORDER BY value DESC;
