-- Replaced whenever the list of files changes. It is not bound now, as older files may be gone.

CREATE OR REPLACE VIEW ${daml}.assignments WITH (defer_binding) AS
SELECT clustering_id, row_key, cluster FROM ${daml}.assignment_rows ${files};
