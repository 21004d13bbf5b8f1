-- The stored model comes from the pre-hook of `bought`.
-- depends_on: {{ ref('bought') }}
select id, daml_prediction as will_churn, daml_probability as risk
from daml_predict('churn', {{ ref('customers') }})
