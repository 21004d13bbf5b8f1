{{ config(materialized='view') }}

select months, support_calls, churned from {{ ref('customers') }} where id < 100
