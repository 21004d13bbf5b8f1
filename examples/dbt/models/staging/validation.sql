{{ config(materialized='ephemeral') }}

select months, support_calls, churned from {{ ref('customers') }} where id between 100 and 999
