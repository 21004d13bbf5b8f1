-- The model is trained in the call, and is not stored.
select *
from acquire(
    {{ ref('pool') }}, 'xgboost', 200,
    train := {{ ref('train') }}, validation := {{ ref('validation') }}, label := 'churned'
)
