-- What people ask after a run.

-- Gains are positive for an improvement, whichever way the metric points.
CREATE VIEW ${daml}.run_gains AS
SELECT
    run_id, started_at, function, method, coalesce(model, estimator) AS model, acquired, metric,
    score_before, score_after, score_random,
    direction * (score_after - score_before) AS gain,
    direction * (score_after - score_random) AS gain_over_random,
    stop_reason
FROM (SELECT *, if(metric IN ('log_loss', 'rmse', 'mae'), -1, 1) AS direction FROM ${daml}.runs)
ORDER BY run_id;

CREATE VIEW ${daml}.latest_run AS
SELECT * FROM ${daml}.runs ORDER BY run_id DESC LIMIT 1;

-- A row that is drawn, put back and drawn again counts twice in `drawn`.
CREATE VIEW ${daml}.cluster_yield AS
SELECT
    run_id, cluster, source, rows AS pool_rows,
    coalesce(drawn, 0) AS drawn,
    coalesce(kept, 0) AS acquired,
    kept / drawn AS yield,
    rows / sum(rows) OVER (PARTITION BY run_id) AS pool_share,
    coalesce(kept, 0) / nullif(sum(kept) OVER (PARTITION BY run_id), 0) AS acquired_share,
    mean_reward
FROM (SELECT run_id, clustering_id FROM ${daml}.runs)
JOIN ${daml}.clusters USING (clustering_id)
LEFT JOIN (
    SELECT run_id, cluster, count(*) AS drawn, count(*) FILTER (accepted) AS kept FROM ${daml}.samples GROUP BY ALL
) USING (run_id, cluster)
LEFT JOIN (SELECT run_id, cluster, avg(reward) AS mean_reward FROM ${daml}.scores GROUP BY ALL) USING (run_id, cluster)
ORDER BY run_id, acquired DESC, cluster;

CREATE VIEW ${daml}.latest_models AS
SELECT * FROM ${daml}.models QUALIFY version = max(version) OVER (PARTITION BY lower(name)) ORDER BY name;
