-- One row for each call to support.
select id, hash(id, number) % 30 as minutes
from {{ ref('customers') }}, range(10) as numbers(number)
where number <= support_calls
