-- Each build adds 100 rows that the table does not hold yet.
{{ config(
    materialized='incremental',
    pre_hook="call daml_create_model('churn', train := {{ ref('train') }}, label := 'churned', estimator := 'linear')"
) }}

select *
from acquire(
    {{ ref('pool') }}, 'churn', 100, validation := {{ ref('validation') }}
    {% if is_incremental() %}, owned := {{ this }}{% endif %}
)
