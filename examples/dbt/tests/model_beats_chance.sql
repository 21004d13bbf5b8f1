-- The state tables can be tested like any others.
-- depends_on: {{ ref('best_rows') }}
select * from daml.runs where score_after <= 0.5
