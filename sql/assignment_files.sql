-- Runs when a database first leaves assignments in Parquet. `assignments` is then a view of the rows and the files.

ALTER TABLE ${daml}.assignments RENAME TO assignment_rows;

CREATE TABLE ${daml}.assignment_files (clustering_id BIGINT, path VARCHAR);
