-- 100 weighted rows that stand for a join, which is never built.
select *
from coreset(
    (select months, minutes, churned from {{ ref('customers') }} join {{ ref('calls') }} using (id)),
    'linear', 100, label := 'churned'
)
