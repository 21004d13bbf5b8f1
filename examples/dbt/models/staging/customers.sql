-- Made-up customers, so that the project runs anywhere. Vendor 3 labels its rows at random.
with drawn as (
    select
        range as id,
        (range % 4)::integer as vendor,
        (hash(range, 'months') % 60)::integer as months,
        (hash(range, 'calls') % 10)::integer as support_calls,
        hash(range, 'luck') % 1000 / 1000 as luck
    from range(4000)
)

select
    * exclude (luck),
    luck < if(vendor = 3 and id >= 1000, 0.5, 1 / (1 + exp(months / 10 - support_calls / 1.5))) as churned
from drawn
